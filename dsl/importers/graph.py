"""A model file as its format parses it: nodes that read and write names."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias

from numpy.typing import DTypeLike

from netkiln.dsl.tensor import Tensor
from netkiln.dsl.types import FLOAT32, Array

#: What flows between nodes: a tensor, or values that are already known.
Value: TypeAlias = Tensor | Array

#: One operator in terms of the DSL. It returns a Value, or a list or tuple with one for each output, or a Graph
#: to translate in its place, which may read any earlier name.
#:
#: - Positional parameters are the node's inputs. One annotated `Array` gets the values, which must be known at compile
#:   time; one annotated `Value` gets whichever there is; any other gets a Tensor. An absent input is None.
#: - Keyword-only parameters are the attributes that it honours, and a node with any other is refused. The exceptions
#:   are `node` and `net`, which get the Node and the Network.
#: - The docstring states its limits, and goes into the manual's table.
Translation: TypeAlias = Callable[..., Any]
#: Works out the outputs of a node whose inputs are all arrays, or returns None to have it translated.
Folding: TypeAlias = Callable[["Node", Sequence[Array | None]], Sequence[Array] | None]


@dataclass(frozen=True)
class Node:
    """One use of an operator. An absent input or output has the name ""."""

    operator: str
    name: str
    inputs: Sequence[str]
    outputs: Sequence[str]
    attributes: Mapping[str, Any] = field(default_factory=dict)
    #: The version of the operator's definition, in formats that have one.
    version: int = 0


@dataclass(frozen=True)
class Port:
    """An input as the file declares it. An open extent is None or a name, and an unknown rank makes `shape` None."""

    shape: Sequence[int | str | None] | None
    dtype: DTypeLike = FLOAT32


@dataclass(frozen=True)
class Graph:
    """A parsed file. Each name is written once, and nodes come after those that they read."""

    inputs: Mapping[str, Port]
    nodes: Sequence[Node]
    outputs: Sequence[str]
    #: Looked up only when a needed node reads them, so the mapping may be lazy.
    constants: Mapping[str, Array] = field(default_factory=dict)


@dataclass(frozen=True)
class Request:
    """The arguments of `nk.read`."""

    path: Path
    shapes: Mapping[str, Sequence[int]] = field(default_factory=dict)
    outputs: Sequence[str] | None = None
    operators: Mapping[str, Translation] = field(default_factory=dict)
    table: Path | None = None


def known(value: Value) -> Array:
    """The values of an input that must be a constant."""
    return value.value if isinstance(value, Tensor) else value


def unread(nodes: Sequence[Node]) -> list[str]:
    """The outputs of a graph whose format does not declare them: all that no node reads."""
    read = {name for node in nodes for name in node.inputs}
    return [name for node in nodes for name in node.outputs if name not in read]


def needed_nodes(graph: Graph, request: Request) -> list[Node]:
    """The nodes that the requested outputs depend on, in order."""
    wanted = set(graph.outputs if request.outputs is None else request.outputs)
    needed = []
    for node in reversed(graph.nodes):
        if wanted.intersection(node.outputs):
            needed.append(node)
            wanted.update(filter(None, node.inputs))
    return needed[::-1]
