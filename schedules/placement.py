"""Gives every tensor its place in memory, so that views and concatenations need no copies."""

from dataclasses import dataclass, field, replace

from netkiln.dsl.layers.concat import Concat
from netkiln.dsl.layers.views import Slice, View
from netkiln.dsl.network import Network
from netkiln.dsl.quantization.products import Arithmetic
from netkiln.dsl.tensor import Tensor
from netkiln.schedules.layout import ALIGNMENT, Layout, ordered, row_major, viewed
from netkiln.schedules.wishes import Layouts
from netkiln.targets.description import Target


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
        # The buffers of a GPU's ports are aligned.
        self.port_alignment = ALIGNMENT if target.gpu else 1
        self.layouts = Layouts(net, target, keep)
        self.wishes, self.result = self.layouts.wishes, Placement(self.layouts.arithmetic, copies=self.layouts.copies)
        self.places = self.result.places

    def place(self) -> Placement:
        for port, tensor in enumerate(self.net.inputs.values()):
            self.places[tensor] = self._port(tensor, port)
            self.wishes[tensor] = self.places[tensor].layout
        self.layouts.choose()
        self._place_outputs()
        for tensor in reversed(self.net.layers()):
            self._place_backwards(tensor)
        for tensor in self.net.layers():
            if tensor not in self.places:
                self._place_forwards(tensor)
        return self.result

    def _place_outputs(self) -> None:
        for port, (name, tensor) in enumerate(self.net.outputs.items(), len(self.net.inputs)):
            if self.keep or tensor.is_constant or tensor in self.places or self.layouts.would_scatter(tensor):
                self.net.outputs[name] = tensor = self.layouts.copy(tensor)
            self.places[tensor] = self._port(tensor, port)

    def _port(self, tensor: Tensor, port: int) -> Place:
        alignment = max(tensor.dtype.itemsize, self.port_alignment)
        layout = replace(ordered(tensor.type, row_major(tensor.rank)), alignment=alignment, has_slack=False)
        return Place(Storage(tensor.nbytes, port), 0, layout)

    def _place_backwards(self, tensor: Tensor) -> None:
        """Lets producers write straight into a concatenation, an output, or the layout that a reshape needs."""
        if isinstance(tensor.layer, Concat) and self._has_aligned_parts(tensor, tensor.layer.axis):
            self._place_parts(tensor, tensor.layer.axis)
        elif isinstance(tensor.layer, View) and (inverse := tensor.layer.inverse(tensor.inputs[0].type)):
            if tensor not in self.places and tensor not in self.layouts.awkward:
                return
            whole = self.places.get(tensor) or _allocate(tensor, self.wishes[tensor])
            if self._adopt(tensor.inputs[0], whole, viewed(whole.layout, tensor.type, inverse)):
                self.places[tensor] = whole
                self.result.free.add(tensor)

    def _has_aligned_parts(self, tensor: Tensor, axis: int) -> bool:
        layout = self.places[tensor].layout if tensor in self.places else self.wishes[tensor]
        step = layout.strides[axis] * tensor.dtype.itemsize
        return all(part.shape[axis] * step % self.layouts.granule == 0 for part in tensor.inputs[:-1])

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
                parts[position] = self.layouts.copy(part)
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
            if alias := self.layouts.view(whole.layout, tensor.inputs[0], tensor.layer):
                self.places[tensor] = Place(whole.storage, whole.offset + alias[1], alias[0])
                self.result.free.add(tensor)
                return
            layout = layout if tensor in self.layouts.awkward else ordered(tensor.type, layout.order)
        self.places[tensor] = _allocate(tensor, layout)


def _allocate(tensor: Tensor, layout: Layout) -> Place:
    return Place(Storage(layout.span * tensor.dtype.itemsize), 0, layout)
