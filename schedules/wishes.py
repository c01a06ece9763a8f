"""The layout that each tensor would choose, and the copies that give each layer the layout that it needs."""

import math
from functools import cache

from netkiln.dsl.layers.arithmetic import identity
from netkiln.dsl.layers.conv import Conv
from netkiln.dsl.layers.elementwise import Elementwise
from netkiln.dsl.layers.matmul import Matmul
from netkiln.dsl.layers.pool import AveragePool, MaxPool
from netkiln.dsl.layers.views import Reshape, View, matching_runs
from netkiln.dsl.network import Network
from netkiln.dsl.rewrites.matching import is_private
from netkiln.dsl.tensor import Tensor
from netkiln.dsl.types import FLOAT32
from netkiln.schedules.families import channel_axis, is_deep_window, suits_rows, vector_reads
from netkiln.schedules.integers import arithmetic_of, dot_terms
from netkiln.schedules.layout import WAY_BYTES, Layout, innermost, is_crowded, ordered, vector_width, viewed
from netkiln.schedules.padding import Branchless
from netkiln.targets.description import Target

_MANY_PLANES, _MANY_ROWS = 8, 32


class Layouts:
    def __init__(self, net: Network, target: Target, keep: bool) -> None:
        self.net, self.keep, self.arithmetic = net, keep, arithmetic_of(target)
        self.lanes = 1 if target.gpu else target.cpu.lanes()
        #: A GPU's buffers start at multiples of 4 bytes.
        self.granule = 4 if target.gpu else 1
        #: The layout that each tensor would choose, given those of its inputs.
        self.wishes: dict[Tensor, Layout] = {}
        #: The axis that a tiled layer's vectors run along, for it and the elementwise layers that may fuse into it.
        self.vector_axes: dict[Tensor, int] = {}
        #: Views that their input's wish cannot express.
        self.awkward: set[Tensor] = set()
        self.copies: set[Tensor] = set()
        #: Products share their copies, as the blocks of attention do their keys. A window's may join its chain.
        self.shared_copy = cache(self.copy)

    def choose(self) -> None:
        """The inputs must have their wishes already."""
        for tensor in self.net.layers():
            self._keep_planar(tensor)
            self._note_vector_axis(tensor)
            self._make_vector_reads_contiguous(tensor)
            self.wishes[tensor] = self._wish(tensor)

    def would_scatter(self, output: Tensor) -> bool:
        """Whether each of its vectors would be written to many planes, which can all share one cache set."""
        is_image = self.vector_axes.get(output) == 1 and math.prod(output.shape[2:]) > 1
        return self.lanes > 1 and is_image and output.shape[1] >= _MANY_PLANES and output.nbytes > WAY_BYTES

    def copy(self, tensor: Tensor, order: tuple[int, ...] | None = None) -> Tensor:
        copy = identity(tensor)
        copy.is_constant = False
        self.copies.add(copy)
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
                copy = self.shared_copy if isinstance(tensor.layer, Matmul) else self.copy
                inputs[position] = copy(source, innermost(axis, source.rank))
        self.net.rewire(tensor, inputs)

    def _dot_reads(self, tensor: Tensor) -> dict[int, int]:
        """A dot product takes neighbouring channels from one word."""
        axis = channel_axis(tensor.layer, tensor.type)
        return {0: axis} if axis is not None and dot_terms(tensor, self.arithmetic) > 1 else {}

    def _wish(self, tensor: Tensor) -> Layout:
        if (axis := self.vector_axes.get(tensor)) is not None:
            return ordered(tensor.type, innermost(axis, tensor.rank), self.lanes)
        sources = [source for source in tensor.inputs if not source.is_constant]
        if isinstance(tensor.layer, View):
            if alias := self.view(self.wishes[sources[0]], sources[0], tensor.layer):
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

    def view(self, layout: Layout, tensor: Tensor, view: View) -> tuple[Layout, int] | None:
        alias = viewed(layout, tensor.type, view)
        if alias is None or alias[1] % self.granule or (self.keep and not layout.has_slack):
            return None
        return alias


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
