"""Turns a parsed `Graph` into a network, through a format's table of operators."""

import inspect
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from netkiln.dsl.importers.checks import blamed, check_size, require
from netkiln.dsl.importers.graph import Folding, Graph, Node, Port, Request, Translation, Value, known, needed_nodes
from netkiln.dsl.layers.views import Reshape, Transpose
from netkiln.dsl.network import Network
from netkiln.dsl.tensor import Tensor
from netkiln.dsl.types import Array, Shape
from netkiln.errors import ModelFileError, did_you_mean

_CONTEXT = ("node", "net")
_Function = TypeVar("_Function", bound=Translation)


class Operators(dict[str, Translation]):
    """A format's translations by operator name. Each importer exposes one as `OPERATORS`, which the manual lists."""

    def register(self, *names: str) -> Callable[[_Function], _Function]:
        """Decorates the translation of the operators in `names`."""

        def add(translation: _Function) -> _Function:
            self.update(dict.fromkeys(names, translation))
            return translation

        return add

    def describe(self, operator: str) -> list[str]:
        """The attributes that an operator honours, as the manual lists them."""
        return attributes_of(self[operator])


def attributes_of(translation: Translation) -> list[str]:
    """The attributes that a translation names."""
    parameters = inspect.signature(translation).parameters.values()
    return [p.name for p in parameters if p.kind is p.KEYWORD_ONLY and p.name not in _CONTEXT]


def check_support(nodes: Sequence[Node], operators: Mapping[str, Translation], request: Request) -> None:
    """Refuses all the unsupported operators and attributes of `nodes` in one message."""
    operators = {**operators, **request.operators}
    users = defaultdict(list)
    for node in nodes:
        if node.operator not in operators:
            users[node.operator].append(node)
        elif all(p.kind is not p.VAR_KEYWORD for p in inspect.signature(operators[node.operator]).parameters.values()):
            for attribute in sorted(node.attributes.keys() - attributes_of(operators[node.operator])):
                users[f"{node.operator} with attribute {attribute}"].append(node)
    if not users:
        return
    lines = [f"{request.path} uses operators that netkiln does not support:"]
    for what, group in users.items():
        more = f" and {len(group) - 5} more" if len(group) > 5 else ""
        lines.append(f"  {what}: {', '.join(repr(node.name) for node in group[:5])}{more}")
    first = next(iter(users.values()))[0]
    lines += [
        f"Add each as a layer, with nk.read(..., operators={{{first.operator!r}: function}}), "
        "or cut the graph before them with outputs=[names].",
        f"The first of them reads {', '.join(map(repr, filter(None, first.inputs))) or 'nothing'}.",
    ]
    raise ModelFileError("\n".join(lines))


def translate(
    graph: Graph, operators: Mapping[str, Translation], request: Request, fold: Folding | None = None
) -> Network:
    """The network that computes the requested outputs. Nodes and inputs past a cut are left out."""
    outputs = graph.outputs if request.outputs is None else request.outputs
    require(outputs, f"{request.path} has no outputs")
    names = {*graph.inputs, *graph.constants, *(name for node in graph.nodes for name in node.outputs if name)}
    for name in outputs:
        require(name in names, f"{request.path} has no tensor named {name!r}{did_you_mean(name, names)}")
    for name in request.shapes:
        require(name in graph.inputs, f"{request.path} has no input named {name!r}, only {list(graph.inputs)}")
    nodes = needed_nodes(graph, request)
    check_support(nodes, operators, request)

    scope = _Scope(Network(request.path.stem), graph.constants, operators, request, fold)
    read = {*outputs, *(name for node in nodes for name in node.inputs)}
    for name, port in graph.inputs.items():
        if name in read or request.outputs is None:
            with blamed(f"{request.path}: input {name!r}"):
                scope.values[name] = scope.net.input(name, _shape(name, port, request.shapes.get(name)), port.dtype)
    for node in nodes:
        with blamed(f"{request.path}: {node.operator} {node.name!r}"):
            scope.run(node)
    for name in outputs:
        with blamed(f"{request.path}: output {name!r}"):
            scope.net.output(name, scope.tensor(name))
    return scope.net


def name_sources(net: Network, graph: Graph) -> Network:
    """Where a format's tensors are views of NCHW ones, names those after them, for listings and profiles."""
    views = [net[name] for node in graph.nodes for name in node.outputs if name in net.names]
    named = {*views, *net.inputs.values()}
    for view in views:
        if isinstance(view.layer, Reshape | Transpose) and view.inputs[0] not in named:
            named.add(net.alias(f"{view.name}:nchw", view.inputs[0]))
    return net


def _shape(name: str, port: Port, given: Sequence[int] | None) -> Shape:
    declared = "x".join(str(extent or "?") for extent in port.shape or ())
    if given is not None:
        fits = port.shape is None or len(given) == len(port.shape)
        require(fits, f"the file declares it as {declared}, so shape {tuple(given)} has the wrong number of axes")
        return tuple(given)
    fixed = tuple(extent for extent in port.shape or () if isinstance(extent, int) and extent > 0)
    require(
        port.shape is not None and len(fixed) == len(port.shape),
        f"the file does not fix its size{f' ({declared})' if declared else ''}; "
        f"give it in numbers, with shapes={{{name!r}: (...)}} or --shape {name}={declared or 'AxBxC'}",
    )
    return fixed


@dataclass
class _Scope:
    """The value of each name so far."""

    net: Network
    constants: Mapping[str, Array]
    operators: Mapping[str, Translation]
    request: Request
    fold: Folding | None
    values: dict[str, Value] = field(default_factory=dict)

    def value(self, name: str) -> Value:
        if name not in self.values:
            require(name in self.constants, f"it reads {name!r}, which nothing before it writes")
            self.values[name] = self.constants[name]
        return self.values[name]

    def tensor(self, name: str) -> Tensor:
        value = self.value(name)
        return value if isinstance(value, Tensor) else self.net.constant(value, name=name)

    def run(self, node: Node) -> None:
        results = self._folded(node)
        if results is None:
            results = self._apply(self.request.operators.get(node.operator) or self.operators[node.operator], node)
        if isinstance(results, Graph):
            check_support(results.nodes, self.operators, self.request)
            for inner in results.nodes:
                with blamed(f"{inner.operator} {inner.name!r}"):
                    self.run(inner)
            results = list(map(self.value, results.outputs))
        self._write(node, results if isinstance(results, list | tuple) else [results])

    def _folded(self, node: Node) -> Any:
        if self.fold is None or node.operator in self.request.operators:
            return None
        inputs = [self.value(name) if name else None for name in node.inputs]
        arrays = [value for value in inputs if not isinstance(value, Tensor)]
        return self.fold(node, arrays) if len(arrays) == len(inputs) else None

    def _apply(self, translation: Translation, node: Node) -> Any:
        signature = inspect.signature(translation)
        context = {
            key: value for key, value in zip(_CONTEXT, (node, self.net), strict=True) if key in signature.parameters
        }
        names = list(node.inputs)
        while names and not names[-1]:
            names.pop()
        try:
            given = signature.bind(*names, **{**node.attributes, **context})
        except TypeError as error:
            raise ModelFileError(
                f"its {len(names)} inputs and its attributes do not fit the operator: {error}"
            ) from None
        operands = []
        for parameter in signature.parameters.values():
            if parameter.kind in (parameter.KEYWORD_ONLY, parameter.VAR_KEYWORD) or not names:
                break
            count = len(names) if parameter.kind is parameter.VAR_POSITIONAL else 1
            operands += [self._operand(name, parameter) for name in names[:count]]
            del names[:count]
        return translation(*operands, **given.kwargs)

    def _write(self, node: Node, results: Sequence[Value]) -> None:
        require(not any(node.outputs[len(results) :]), f"only {len(results)} of its outputs can be computed")
        for name, result in zip(node.outputs, results, strict=False):
            if name:
                require(name not in self.values, f"it writes {name!r}, which already has a value")
                if not isinstance(result, Tensor):  # a broadcast takes no memory, until something reads it
                    check_size(np.shape(result), np.dtype(bool))
                self.values[name] = self.net.alias(name, result) if isinstance(result, Tensor) else np.asarray(result)

    def _operand(self, name: str, parameter: inspect.Parameter) -> Value | None:
        if not name:
            require(parameter.default is None, f"its input {parameter.name} is missing")
            return None
        if parameter.annotation in (Array, Array | None):
            return known(self.value(name))
        return self.value(name) if parameter.annotation in (Value, Value | None) else self.tensor(name)
