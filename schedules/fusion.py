"""Fuses elementwise layers into their producers, giving the stages that kernels are made of."""

from collections import defaultdict
from dataclasses import dataclass

from netkiln.dsl.layers.elementwise import Elementwise
from netkiln.dsl.layers.quantize import Quantize
from netkiln.dsl.layers.views import View
from netkiln.dsl.network import Network
from netkiln.dsl.rewrites.matching import label
from netkiln.dsl.tensor import Tensor
from netkiln.schedules.families import channel_axis, vector_reads
from netkiln.schedules.integers import dot_terms
from netkiln.schedules.layout import innermost, ordered
from netkiln.schedules.placement import Placement
from netkiln.schedules.spec import Node, Operand, StageSpec

#: Halide's compile time grows faster than the length of an inlined chain.
_MOST_LAYERS = 16


@dataclass(frozen=True, eq=False)
class Stage:
    """A StageSpec, and the tensors that its operands and nodes stand for."""

    spec: StageSpec
    operands: tuple[Tensor, ...]
    layers: tuple[Tensor, ...]
    #: That of its last layer, or of the view of it that holds the name which the user gave.
    name: str

    @property
    def result(self) -> Tensor:
        return self.layers[-1]


def form_stages(net: Network, placement: Placement, fuse: bool) -> list[Stage]:
    """The stages in running order."""
    layers = [tensor for tensor in net.layers() if tensor not in placement.free]
    outputs = set(net.outputs.values())
    result_of: dict[Tensor, Tensor] = {}
    members: dict[Tensor, list[Tensor]] = defaultdict(list)
    for tensor in reversed(layers):
        results = {
            result_of.get(reader) if isinstance(reader.layer, Elementwise) else None for reader in tensor.readers
        }
        result = results.pop() if fuse and len(results) == 1 and tensor not in outputs else None
        if tensor in placement.copies or (result in placement.copies and not isinstance(tensor.layer, View)):
            result = None
        result_of[tensor] = result if result and _can_join(tensor, members[result]) else tensor
        members[result_of[tensor]].append(tensor)
    return [_stage(members[tensor][::-1], placement) for tensor in layers if result_of[tensor] is tensor]


def _can_join(tensor: Tensor, members: list[Tensor]) -> bool:
    assert tensor.layer
    if tensor.shape != members[0].shape or len(members) >= _MOST_LAYERS or tensor.layer.has_schedule:
        return False
    is_anchored = not all(isinstance(member.layer, Elementwise) for member in members)
    if isinstance(tensor.layer, Elementwise):
        # Something on the way to another anchor has to be stored, and rounded integers are the least.
        return not (is_anchored and isinstance(tensor.layer, Quantize) and tensor.dtype.kind != "f")
    would_turn_strict = (
        any(member.layer and member.layer.strict_float for member in members) > tensor.layer.strict_float
    )
    return not is_anchored and not would_turn_strict


def _stage(layers: list[Tensor], placement: Placement) -> Stage:
    layers.sort(key=lambda tensor: isinstance(tensor.layer, Elementwise))  # the anchor reads none of the others
    anchor, result = layers[0], layers[-1]
    output = Operand(result.type, placement.places[result].layout)
    sides = dict.fromkeys(source for tensor in layers[1:] for source in tensor.inputs)
    operands = [*anchor.inputs, *(source for source in sides if source not in layers and source not in anchor.inputs)]
    position = {tensor: index for index, tensor in enumerate([*operands, *layers])}
    nodes = []
    for tensor in layers:
        assert tensor.layer
        inputs = range(len(anchor.inputs)) if tensor is anchor else [position[source] for source in tensor.inputs]
        nodes.append(Node(tensor.layer, tuple(inputs), tensor.type))

    axis = channel_axis(anchor.layer, anchor.type)
    order = output.layout.order if axis is None else innermost(axis, result.rank)
    reads = vector_reads(anchor.layer, [source.type for source in anchor.inputs], anchor.type)

    def operand(index: int, tensor: Tensor) -> Operand:
        if not tensor.is_constant:
            return Operand(tensor.type, placement.places[tensor].layout)
        if index in reads:
            return Operand(tensor.type, ordered(tensor.type, innermost(reads[index], tensor.rank)), True)
        is_broadcast = index >= len(anchor.inputs) or isinstance(anchor.layer, Elementwise)
        missing = result.rank - tensor.rank
        aligned = [axis - missing for axis in order if axis >= missing] if is_broadcast else []
        return Operand(tensor.type, ordered(tensor.type, aligned), True)

    terms = dot_terms(anchor, placement.arithmetic)
    spec = StageSpec(tuple(map(operand, range(len(operands)), operands)), tuple(nodes), output, terms)
    name = label(result, lambda reader: isinstance(reader.layer, View) and reader in placement.free)
    return Stage(spec, tuple(operands), tuple(layers), name)
