"""What a kernel computes, free of names and weight values. Equal specs share one compiled kernel."""

from collections.abc import Hashable
from dataclasses import dataclass, field

from netkiln.dsl.layer import Layer
from netkiln.dsl.layers.elementwise import Elementwise
from netkiln.dsl.layers.window import Window
from netkiln.dsl.types import TensorType
from netkiln.schedules import families
from netkiln.schedules.layout import Layout


@dataclass(frozen=True)
class Operand:
    type: TensorType
    layout: Layout
    is_constant: bool = False


@dataclass(frozen=True)
class Node:
    layer: Layer = field(compare=False)
    #: Positions in the stage's operands followed by its nodes.
    inputs: tuple[int, ...]
    type: TensorType
    identity: Hashable = field(init=False, repr=False)

    def __post_init__(self) -> None:
        # Nothing says that a user's layer can be hashed, or that equal ones compute the same.
        object.__setattr__(self, "identity", self.layer if self.layer.is_builtin else id(self.layer))


@dataclass(frozen=True)
class StageSpec:
    """One layer, the anchor, and the elementwise layers after it. The anchor's inputs are the first operands."""

    operands: tuple[Operand, ...]
    nodes: tuple[Node, ...]
    output: Operand
    #: How many neighbouring input channels one instruction adds into each sum.
    terms: int = 1

    @property
    def anchor(self) -> Layer:
        return self.nodes[0].layer

    @property
    def anchor_inputs(self) -> list[TensorType]:
        return [self.operands[position].type for position in self.nodes[0].inputs]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.output.type.shape

    @property
    def window(self) -> Window:
        return tuple(getattr(self.anchor, "window", ())) if self.channel_axis is not None else ()

    @property
    def channel_axis(self) -> int | None:
        return families.channel_axis(self.anchor, self.output.type)

    @property
    def is_channelwise(self) -> bool:
        return families.is_channelwise(self.anchor, self.anchor_inputs, self.output.type)

    @property
    def packs_weights(self) -> bool:
        return families.has_weights(self.anchor) and self.operands[families.WEIGHTS].is_constant

    def axes_along(self, position: int, axis: int) -> list[int]:
        """The axes of an operand that a vector along this axis of the result is read along."""
        shape = self.operands[position].type.shape
        reads = families.vector_reads(self.anchor, self.anchor_inputs, self.output.type)
        axes = [reads[position]] if position in reads and axis == self.channel_axis else []
        if any(position in node.inputs for node in self.nodes if isinstance(node.layer, Elementwise)):
            own = axis - len(self.shape) + len(shape)
            axes += [own] if own >= 0 and shape[own] > 1 else []
        return axes

    @property
    def kinds(self) -> list[str]:
        return [node.layer.kind for node in self.nodes]

    @property
    def operations(self) -> int:
        types = [*(operand.type for operand in self.operands), *(node.type for node in self.nodes)]
        return sum(node.layer.operations(node.type, *(types[i] for i in node.inputs)) for node in self.nodes)
