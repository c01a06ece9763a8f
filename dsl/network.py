"""A network: a graph of tensors, with named inputs and outputs."""

import inspect
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace

import networkx as nx
import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from netkiln.dsl.layer import Layer
from netkiln.dsl.tensor import Operand, Tensor
from netkiln.dsl.types import FLOAT32, Array, DType, TensorType, supported_dtype
from netkiln.errors import NetkilnError, ShapeError, did_you_mean

MAX_TENSORS = 200_000


class Network:
    """A graph whose nodes are tensors and whose edges run from a layer's inputs to its output.

    >>> net = nk.Network("digits")
    >>> x = net.input("image", (1, 1, 28, 28))
    >>> net.output("scores", nk.softmax(nk.dense(x, weights, bias)))
    """

    def __init__(self, name: str) -> None:
        self.name = str(name)
        self.graph: nx.DiGraph[Tensor] = nx.DiGraph()
        self.inputs: dict[str, Tensor] = {}
        self.outputs: dict[str, Tensor] = {}
        #: Every name that `net[name]` knows. A tensor may have several.
        self.names: dict[str, Tensor] = {}
        self._constants: dict[Hashable, tuple[Array, Tensor]] = {}
        self._counts: Counter[str] = Counter()
        self._automatic: set[str] = set()
        self._heirs: dict[Tensor, Tensor] = {}

    def input(self, name: str, shape: Sequence[int], dtype: DTypeLike = FLOAT32) -> Tensor:
        """Declares an input. Images are NCHW."""
        with explained("input", name):
            tensor = Tensor(self, name, TensorType(tuple(np.atleast_1d(shape).tolist()), supported_dtype(dtype)))
        self.inputs[name] = self._add(tensor, "input", name)
        return tensor

    def output(self, name: str, tensor: Tensor) -> Tensor:
        """Declares an output."""
        if name in self.outputs:
            raise NetkilnError(f"network {self.name!r} already has an output named {name!r}")
        self.outputs[name] = self._owned(tensor)
        if name not in self.names:
            self.alias(name, tensor)
        return tensor

    def constant(self, values: ArrayLike, dtype: DTypeLike | None = None, name: str | None = None) -> Tensor:
        """A tensor of known values. The same array always gives the same tensor, and is read when compiling."""
        given = np.asarray(values)
        stored = np.dtype(dtype or given.dtype.newbyteorder("="))
        key = (given.__array_interface__["data"][0], given.shape, given.strides, given.dtype, stored)
        if key not in self._constants or self._constants[key][1] not in self.graph:
            with explained("constant"):
                tensor = Tensor(self, "", TensorType(given.shape, stored), is_constant=True)
            tensor.array = given.astype(stored, copy=False)
            self._constants[key] = (given, self._add(tensor, "constant", name))  # `given` keeps its address taken
        elif name is not None:
            self.alias(name, self._constants[key][1])
        return self._constants[key][1]

    def tensor(self, operand: Operand, dtype: DTypeLike | None = None) -> Tensor:
        """`operand` itself if it is a tensor, and otherwise a constant of its values."""
        return operand if isinstance(operand, Tensor) else self.constant(operand, dtype)

    def apply(self, layer: Layer, *inputs: Operand, name: str | None = None) -> Tensor:
        """Adds a layer. Arrays and numbers become constants, of the tensors' type where they are of its kind."""
        dtypes = [operand.dtype for operand in inputs if isinstance(operand, Tensor) and operand.dtype.kind != "b"]
        with explained(layer.kind, name):
            tensors = tuple(self._as_tensor(operand, dtypes[0] if dtypes else FLOAT32) for operand in inputs)
            output = layer.infer(*(tensor.type for tensor in tensors))
        known = all(tensor.is_constant for tensor in tensors)
        return self._add(Tensor(self, "", output, layer, tensors, is_constant=known), layer.kind, name)

    def alias(self, name: str, tensor: Tensor) -> Tensor:
        """Makes `net[name]` give `tensor`. A tensor that had only an automatic name takes this one as its own."""
        holder = self.names.get(name)
        if holder is not None and holder is not tensor:
            if name not in self._automatic:
                raise NetkilnError(f"network {self.name!r} already has a tensor named {name!r}")
            self._name_automatically(holder, name)
        if tensor.name in self._automatic:
            self._automatic.remove(tensor.name)
            del self.names[tensor.name]
            tensor.name = name
        self._automatic.discard(name)
        self.names[name] = tensor
        return tensor

    def __repr__(self) -> str:
        return f"<Network {self.name!r}: {len(self.layers())} layers, {list(self.inputs)} -> {list(self.outputs)}>"

    def __getitem__(self, name: str) -> Tensor:
        if name not in self.names:
            raise NetkilnError(f"network {self.name!r} has no tensor named {name!r}{did_you_mean(name, self.names)}")
        return self.names[name]

    def tensors(self, roots: Iterable[Tensor] | None = None) -> list[Tensor]:
        """The tensors that `roots` (the outputs, by default) need, each after its inputs.

        The order is depth first, which finishes one branch before the next and so keeps few tensors alive.
        """
        done: dict[Tensor, None] = {}
        pending = list(self.outputs.values() if roots is None else roots)[::-1]
        while pending:
            missing = [source for source in pending[-1].inputs if source not in done]
            if missing:
                pending += missing[::-1]
            else:
                done[pending.pop()] = None
        return list(done)

    def layers(self) -> list[Tensor]:
        """The outputs of the layers that run, in running order."""
        return [tensor for tensor in self.tensors() if tensor.layer and not tensor.is_constant]

    @property
    def operations(self) -> int:
        """Arithmetic operations in one run, a multiply-add counting as two."""
        return sum(tensor.operations for tensor in self.layers())

    def copy(self, outputs: Mapping[str, Tensor] | None = None) -> "Network":
        """An independent network with all the inputs, and only the layers that `outputs` need. Arrays are shared."""
        outputs = self.outputs if outputs is None else outputs
        twin = Network(self.name)
        twins: dict[Tensor, Tensor] = {}
        for tensor in self.tensors([*self.inputs.values(), *outputs.values()]):
            twins[tensor] = replace(tensor, network=twin, inputs=tuple(twins[source] for source in tensor.inputs))
            twin._link(twins[tensor])
        twin.inputs = {name: twins[tensor] for name, tensor in self.inputs.items()}
        twin.outputs = {name: twins[tensor] for name, tensor in outputs.items()}
        twin.names = {name: twins[tensor] for name, tensor in self.names.items() if tensor in twins}
        twin._counts, twin._automatic = self._counts.copy(), self._automatic & twin.names.keys()
        return twin

    def cut(self, names: Sequence[str] | None) -> "Network":
        """A copy that ends at the tensors of these names. With none, it is this network itself."""
        return self.copy({name: self.outputs.get(name) or self[name] for name in names}) if names else self

    def replace(self, old: Tensor, new: Tensor) -> None:
        """Makes all that read `old` read `new` instead, and drops the layers left unread."""
        assert old.type == new.type, f"{old} cannot be replaced by {new}"
        is_older = bool(new.readers)
        for reader in old.readers:
            self.rewire(reader, [new if source is old else source for source in reader.inputs])
        self.outputs = {name: new if tensor is old else tensor for name, tensor in self.outputs.items()}
        if new.name in self._automatic and not is_older:
            self._automatic.remove(new.name)
            del self.names[new.name]
            new.name = old.name
        unread = [old]
        while unread:
            tensor = unread.pop()
            is_port = tensor in self.inputs.values() or tensor in self.outputs.values()
            if tensor in self.graph and not tensor.readers and not is_port:
                self.graph.remove_node(tensor)
                self._heirs[tensor] = new
                unread += tensor.inputs

    def heir(self, tensor: Tensor) -> Tensor:
        """The tensor whose layer now does the work of `tensor`'s, after any calls of `replace`."""
        while tensor in self._heirs and tensor not in self.graph:
            tensor = self._heirs[tensor]
        return tensor

    def rewire(self, reader: Tensor, inputs: Sequence[Tensor]) -> None:
        """Gives a layer other inputs of the same types."""
        self.graph.remove_edges_from((source, reader) for source in reader.inputs)
        reader.inputs = tuple(inputs)
        self._link(reader)

    def _as_tensor(self, operand: Operand, like: DType) -> Tensor:
        if isinstance(operand, Tensor):
            return self._owned(operand)
        try:
            values = np.asarray(operand)
            if values.dtype.kind in "iu" and not isinstance(operand, np.ndarray):
                values = np.asarray(operand, like)
        except (ValueError, OverflowError) as error:
            raise ShapeError(f"an input is no array of {like}: {error}") from None
        return self.constant(values, (like if like.kind == "f" else FLOAT32) if values.dtype.kind == "f" else None)

    def _owned(self, tensor: Tensor) -> Tensor:
        if not isinstance(tensor, Tensor) or tensor.network is not self:
            raise NetkilnError(f"{tensor!r} is not a tensor of network {self.name!r}")
        return tensor

    def _add(self, tensor: Tensor, kind: str, name: str | None) -> Tensor:
        if len(self.graph) >= MAX_TENSORS:
            raise NetkilnError(f"network {self.name!r} is over the limit of {MAX_TENSORS:,} layers and constants")
        self._name_automatically(tensor, kind)
        if name is not None:
            self.alias(name, tensor)
        self._link(tensor)
        return tensor

    def _link(self, tensor: Tensor) -> None:
        self.graph.add_node(tensor)
        self.graph.add_edges_from((source, tensor) for source in tensor.inputs)

    def _name_automatically(self, tensor: Tensor, stem: str) -> None:
        while True:
            self._counts[stem] += 1
            tensor.name = f"{stem}_{self._counts[stem]}"
            if tensor.name not in self.names:
                break
        self.names[tensor.name] = tensor
        self._automatic.add(tensor.name)


def network_of(operands: Sequence[Operand]) -> Network:
    for operand in operands:
        if isinstance(operand, Tensor):
            return operand.network
    raise NetkilnError("a layer needs at least one tensor among its inputs; `net.constant(array)` makes one")


def named(tensor: Tensor, name: str | None) -> Tensor:
    """For a function that is made of several layers, or of none: gives its result the name that it was asked for."""
    return tensor if name is None else tensor.network.alias(name, tensor)


@contextmanager
def explained(subject: str, name: str | None = None) -> Iterator[None]:
    """Makes a ShapeError name the layer, and the line that added it. The outermost use is what the user called."""
    try:
        yield
    except ShapeError as error:
        frame = inspect.currentframe()
        while frame and frame.f_globals.get("__name__", "").split(".")[0] in ("netkiln", "contextlib"):
            frame = frame.f_back
        error.layer = f"{subject} {name!r}" if name else subject
        error.line = f"{frame.f_code.co_filename}:{frame.f_lineno}" if frame else None
        raise
