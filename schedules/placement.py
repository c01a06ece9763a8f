"""Gives every tensor its place in memory, so that views and concatenations need no copies."""

import math
from dataclasses import dataclass, field, replace
from functools import cache

from netkiln.dsl.layers.arithmetic import identity
from netkiln.dsl.layers.concat import Concat
from netkiln.dsl.layers.conv import Conv
from netkiln.dsl.layers.elementwise import Elementwise
from netkiln.dsl.layers.matmul import Matmul
from netkiln.dsl.layers.pool import AveragePool, MaxPool
from netkiln.dsl.layers.views import Reshape, Slice, View, matching_runs
from netkiln.dsl.network import Network
from netkiln.dsl.quantization.products import Arithmetic
from netkiln.dsl.rewrites.matching import is_private
from netkiln.dsl.tensor import Tensor
from netkiln.dsl.types import FLOAT32
from netkiln.schedules.families import channel_axis, is_deep_window, suits_rows, vector_reads
from netkiln.schedules.integers import arithmetic_of, dot_terms
from netkiln.schedules.layout import ALIGNMENT, Layout, innermost, is_crowded, ordered, row_major, vector_width, viewed
from netkiln.schedules.padding import Branchless
from netkiln.targets.description import Target

_MANY_PLANES, _MANY_ROWS = 8, 32
#: Within this span, no two cache lines share a set.
_PAGE_BYTES = 4096


@dataclass(eq=False)
class Storage:
    """A block of the arena, or the caller's buffer for input or output number `port`."""

    size: int
    port: int | None = None


@dataclass(frozen=True)
class Place:
    storage: Storage
    offset: int
    layout: Layout


@dataclass
class Placement:
    arithmetic: Arithmetic = field(default_factory=Arithmetic)
    places: dict[Tensor, Place] = field(default_factory=dict)
    #: Views and concatenations that are complete as soon as their inputs are, and so run no kernel.
    free: set[Tensor] = field(default_factory=set)
    #: Copies that exist to change the layout. Fusing one into a neighbour would undo that.
    copies: set[Tensor] = field(default_factory=set)


def place_tensors(net: Network, target: Target, keep: bool) -> Placement:
    """Adds copies to `net` where they are needed. With `keep`, every layer's output lies in the arena."""
    return _Placer(net, target, keep).place()


class _Placer:
    def __init__(self, net: Network, target: Target, keep: bool) -> None:
        self.net, self.keep = net, keep
        self.lanes = 1 if target.gpu else target.cpu.lanes()
        # A GPU's buffers start at multiples of 4 bytes, and those of the ports are aligned.
        self.granule, self.port_alignment = (4, ALIGNMENT) if target.gpu else (1, 1)
        self.result = Placement(arithmetic_of(target))
        self.places = self.result.places
        #: The layout that each tensor would choose, given those of its inputs.
        self.wishes: dict[Tensor, Layout] = {}
        #: The axis that a tiled layer's vectors run along, for it and the elementwise layers that may fuse into it.
        self.vector_axes: dict[Tensor, int] = {}
        #: Views that their input's wish cannot express.
        self.awkward: set[Tensor] = set()
        #: Products share their copies, as the blocks of attention do their keys. A window's may join its chain.
        self.shared_copy = cache(self._copy)

    def place(self) -> Placement:
        for port, tensor in enumerate(self.net.inputs.values()):
            self.places[tensor] = self._port(tensor, port)
            self.wishes[tensor] = self.places[tensor].layout
        for tensor in self.net.layers():
            self._keep_planar(tensor)
            self._note_vector_axis(tensor)
            self._make_vector_reads_contiguous(tensor)
            self.wishes[tensor] = self._wish(tensor)
        self._place_outputs()
        for tensor in reversed(self.net.layers()):
            self._place_backwards(tensor)
        for tensor in self.net.layers():
            if tensor not in self.places:
                self._place_forwards(tensor)
        return self.result

    def _place_outputs(self) -> None:
        for port, (name, tensor) in enumerate(self.net.outputs.items(), len(self.net.inputs)):
            if self.keep or tensor.is_constant or tensor in self.places or self._would_scatter(tensor):
                self.net.outputs[name] = tensor = self._copy(tensor)
            self.places[tensor] = self._port(tensor, port)

    def _would_scatter(self, output: Tensor) -> bool:
        """Whether each of its vectors would be written to many planes, which can all share one cache set."""
        is_image = self.vector_axes.get(output) == 1 and math.prod(output.shape[2:]) > 1
        return self.lanes > 1 and is_image and output.shape[1] >= _MANY_PLANES and output.nbytes > _PAGE_BYTES

    def _port(self, tensor: Tensor, port: int) -> Place:
        alignment = max(tensor.dtype.itemsize, self.port_alignment)
        layout = replace(ordered(tensor.type, row_major(tensor.rank)), alignment=alignment, has_slack=False)
        return Place(Storage(tensor.nbytes, port), 0, layout)

    def _copy(self, tensor: Tensor, order: tuple[int, ...] | None = None) -> Tensor:
        copy = identity(tensor)
        copy.is_constant = False
        self.result.copies.add(copy)
        self.wishes[copy] = ordered(copy.type, order, self.lanes) if order else ordered(copy.type, ())
        return copy

    def _keep_planar(self, tensor: Tensor) -> None:
        """Some windows can run along the rows of planes as they lie, which spares turning them."""
        layer, image = tensor.layer, tensor.inputs[0]
        if self.lanes == 1 or not isinstance(layer, Conv | MaxPool | AveragePool) or image.is_constant:
            return
        is_planar = self.wishes[image].strides[-1] == 1 and image.dtype == tensor.inputs[-1].dtype == FLOAT32
        if is_planar and suits_rows(layer, image.type, tensor.type, self.lanes, _ends_network(tensor)):
            tensor.layer = Branchless(layer, peels=True)

    def _note_vector_axis(self, tensor: Tensor) -> None:
        axis = channel_axis(tensor.layer, tensor.type)
        if isinstance(tensor.layer, Elementwise) and self.lanes > 1:
            producers = (source for source in tensor.inputs if source.shape == tensor.shape)
            axis = next((self.vector_axes[source] for source in producers if source in self.vector_axes), None)
        if axis is not None:
            self.vector_axes[tensor] = axis

    def _residual_reads(self, tensor: Tensor) -> dict[int, int]:
        """A residual laid out along another axis would be gathered. For the caller's own, that beats a copy."""
        if not isinstance(tensor.layer, Elementwise) or (axis := self.vector_axes.get(tensor)) is None:
            return {}
        whole = (pair for pair in enumerate(tensor.inputs) if pair[1].shape == tensor.shape and not pair[1].is_constant)
        return {position: axis for position, source in whole if self.wishes[source].has_slack}

    def _make_vector_reads_contiguous(self, tensor: Tensor) -> None:
        inputs = list(tensor.inputs)
        types = [source.type for source in inputs]
        reads = vector_reads(tensor.layer, types, tensor.type)
        reads |= self._dot_reads(tensor) | self._residual_reads(tensor)
        for position, axis in (reads | ({0: 1} if is_deep_window(tensor.layer, types) else {})).items():
            source = inputs[position]
            if source.is_constant or self.lanes == 1:
                continue
            layout, extent = self.wishes[source], source.shape[axis]
            is_ragged = extent % vector_width(extent, self.lanes) != 0
            is_reread = isinstance(tensor.layer, Matmul) and tensor.shape[-2] >= _MANY_ROWS
            needs_padding = is_ragged or (is_reread and is_crowded(extent, source.type))
            if not layout.is_contiguous(axis) or (needs_padding and not layout.has_slack):
                copy = self.shared_copy if isinstance(tensor.layer, Matmul) else self._copy
                inputs[position] = copy(source, innermost(axis, source.rank))
        self.net.rewire(tensor, inputs)

    def _dot_reads(self, tensor: Tensor) -> dict[int, int]:
        """A dot product takes neighbouring channels from one word."""
        axis = channel_axis(tensor.layer, tensor.type)
        return {0: axis} if axis is not None and dot_terms(tensor, self.result.arithmetic) > 1 else {}

    def _wish(self, tensor: Tensor) -> Layout:
        if (axis := self.vector_axes.get(tensor)) is not None:
            return ordered(tensor.type, innermost(axis, tensor.rank), self.lanes)
        sources = [source for source in tensor.inputs if not source.is_constant]
        if isinstance(tensor.layer, View):
            if alias := self._view(self.wishes[sources[0]], sources[0], tensor.layer):
                return alias[0]
            self.awkward.add(tensor)
            if isinstance(tensor.layer, Reshape):
                return ordered(tensor.type, _order_after_reshape(sources[0], self.wishes[sources[0]], tensor))
        if not isinstance(tensor.layer, View):
            for axis in (axis for reader in tensor.readers for axis in self._dot_reads(reader).values()):
                return ordered(tensor.type, innermost(axis, tensor.rank), self.lanes)
        # Any other layer follows an input of its rank: the largest, and of those one that has chosen its own order.
        peers = [(source.type.size, self.wishes[source]) for source in sources if source.rank == tensor.rank]
        if not peers:
            return ordered(tensor.type, ())
        layout = max(peers, key=lambda peer: (peer[0], _is_reordered(peer[1])))[1]
        order = layout.order
        if tensor.rank > 2 and tensor.shape[1] > 1 and order == (1,):  # a 1x1 map has lost its channels-last order
            order = innermost(1, tensor.rank)
        return ordered(tensor.type, order, self.lanes if _is_reordered(layout) and order[0] == 1 else 1)

    def _view(self, layout: Layout, tensor: Tensor, view: View) -> tuple[Layout, int] | None:
        alias = viewed(layout, tensor.type, view)
        if alias is None or alias[1] % self.granule or (self.keep and not layout.has_slack):
            return None
        return alias

    def _place_backwards(self, tensor: Tensor) -> None:
        """Lets producers write straight into a concatenation, an output, or the layout that a reshape needs."""
        if isinstance(tensor.layer, Concat) and self._has_aligned_parts(tensor, tensor.layer.axis):
            self._place_parts(tensor, tensor.layer.axis)
        elif isinstance(tensor.layer, View) and (inverse := tensor.layer.inverse(tensor.inputs[0].type)):
            if tensor not in self.places and tensor not in self.awkward:
                return
            whole = self.places.get(tensor) or _allocate(tensor, self.wishes[tensor])
            if self._adopt(tensor.inputs[0], whole, viewed(whole.layout, tensor.type, inverse)):
                self.places[tensor] = whole
                self.result.free.add(tensor)

    def _has_aligned_parts(self, tensor: Tensor, axis: int) -> bool:
        layout = self.places[tensor].layout if tensor in self.places else self.wishes[tensor]
        step = layout.strides[axis] * tensor.dtype.itemsize
        return all(part.shape[axis] * step % self.granule == 0 for part in tensor.inputs[:-1])

    def _place_parts(self, tensor: Tensor, axis: int) -> None:
        whole = self.places.setdefault(tensor, _allocate(tensor, self.wishes[tensor]))
        parts, start = list(tensor.inputs), 0
        for position, part in enumerate(parts):
            ranges = [range(extent) for extent in tensor.shape]
            ranges[axis] = range(start, start := start + part.shape[axis])
            alias = viewed(whole.layout, tensor.type, Slice(tuple(ranges)))
            assert alias
            room = list(whole.layout.room)
            room[axis] = part.shape[axis] + (room[axis] - start if position == len(parts) - 1 else 0)
            alias = replace(alias[0], room=tuple(room)), alias[1]
            if not self._adopt(part, whole, alias):
                parts[position] = self._copy(part)
                self.places[parts[position]] = Place(whole.storage, whole.offset + alias[1], alias[0])
        self.net.rewire(tensor, parts)
        self.result.free.add(tensor)

    def _adopt(self, tensor: Tensor, whole: Place, alias: tuple[Layout, int] | None) -> bool:
        """Places `tensor` inside `whole`, unless it has a place or would lose the contiguous axis that it wants."""
        if alias is None or tensor in self.places or tensor.is_constant or not self._suits(tensor, alias[0]):
            return False
        self.places[tensor] = Place(whole.storage, whole.offset + alias[1], alias[0])
        return True

    def _suits(self, tensor: Tensor, layout: Layout) -> bool:
        if all(map(layout.is_contiguous, self.wishes[tensor].order[:1])):
            return True
        # A view does not mind, as long as what it views can be written in the matching layout.
        if not isinstance(tensor.layer, View) or len(tensor.readers) > 1:
            return False
        source = tensor.inputs[0]
        inverse = tensor.layer.inverse(source.type)
        alias = viewed(layout, tensor.type, inverse) if inverse else None
        return source not in self.places and alias is not None and self._suits(source, alias[0])

    def _place_forwards(self, tensor: Tensor) -> None:
        layout = self.wishes[tensor]
        if isinstance(tensor.layer, View):
            whole = self.places[tensor.inputs[0]]
            if alias := self._view(whole.layout, tensor.inputs[0], tensor.layer):
                self.places[tensor] = Place(whole.storage, whole.offset + alias[1], alias[0])
                self.result.free.add(tensor)
                return
            layout = layout if tensor in self.awkward else ordered(tensor.type, layout.order)
        self.places[tensor] = _allocate(tensor, layout)


def _ends_network(tensor: Tensor) -> bool:
    """Whether it is an output, or becomes one through the elementwise layers that fuse into it."""
    while is_private(tensor) and isinstance(tensor.readers[0].layer, Elementwise):
        tensor = tensor.readers[0]
    return not tensor.readers


def _order_after_reshape(source: Tensor, layout: Layout, result: Tensor) -> tuple[int, ...]:
    """Keeps innermost the axis that the source's innermost becomes part of."""
    for old, new in matching_runs(source.shape, result.shape):
        if layout.order and old.start <= layout.order[0] < old.stop:
            return innermost(max(axis for axis in range(new.start, new.stop) if result.shape[axis] > 1), result.rank)
    return ()


def _is_reordered(layout: Layout) -> bool:
    return list(layout.order) != sorted(layout.order, reverse=True)


def _allocate(tensor: Tensor, layout: Layout) -> Place:
    return Place(Storage(layout.span * tensor.dtype.itemsize), 0, layout)
