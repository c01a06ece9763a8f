"""Makes a network for one item into a network for several, whose ports hold the items one after another."""

from dataclasses import replace

from netkiln.dsl.layer import Layer
from netkiln.dsl.layers.concat import Concat
from netkiln.dsl.layers.conv import Conv
from netkiln.dsl.layers.dense import Dense
from netkiln.dsl.layers.elementwise import Elementwise
from netkiln.dsl.layers.gather import Gather
from netkiln.dsl.layers.matmul import Matmul
from netkiln.dsl.layers.pad import Pad
from netkiln.dsl.layers.pool import Pool
from netkiln.dsl.layers.reduce import AlongAxes
from netkiln.dsl.layers.views import Reshape, Slice, Transpose, broadcast_to, reshape
from netkiln.dsl.network import Network
from netkiln.dsl.tensor import Tensor
from netkiln.errors import ShapeError


def batched(net: Network, items: int) -> Network | None:
    """None if a layer cannot keep the items apart, or a tensor would pass a limit."""
    many = net.copy()
    originals = many.layers()
    many.inputs, ports, outputs = {}, many.inputs, many.outputs
    try:
        twins = {
            port: many.input(f"{items} x {name}", (items, *port.shape[port.shape[:1] == (1,) :]), port.dtype)
            for name, port in ports.items()
        }
        for tensor in originals:
            twins[tensor] = _for_items(tensor, twins, items)
        many.outputs = {name: _stacked(tensor, twins, items) for name, tensor in outputs.items()}
    except ShapeError:
        return None
    return many.copy()


def _stacked(tensor: Tensor, twins: dict[Tensor, Tensor], items: int) -> Tensor:
    return twins.get(tensor) or broadcast_to(tensor, (items, *tensor.shape))


def _for_items(tensor: Tensor, twins: dict[Tensor, Tensor], items: int) -> Tensor:
    """The items take the place of a leading 1 that the layer leaves alone. Otherwise they are a new first axis."""
    layer, first = tensor.layer, tensor.inputs[0]
    assert layer
    if isinstance(layer, Reshape):
        return twins[first]
    joins = isinstance(layer, Elementwise | Matmul | Concat)
    is_lookup = isinstance(layer, Gather) and layer.axis == 0 and first.is_constant
    varying = [source for source in tensor.inputs if isinstance(layer, Concat) or not source.is_constant]
    if not joins and not is_lookup and (len(varying) > 1 or first.is_constant):
        raise ShapeError("each item has weights of its own")
    shapes = {source: (1,) * (tensor.rank - source.rank) * joins + source.shape for source in varying}
    has_axis = all(shape[:1] == (1,) for shape in (tensor.shape, *shapes.values()))
    shift = 0 if has_axis and (is_lookup or _leaves_first_axis(layer, tensor.rank)) else 1

    def operand(source: Tensor) -> Tensor:
        if source not in shapes:
            return source
        stacked, shape = _stacked(source, twins, items), (items, *shapes[source][1 - shift :])
        return stacked if stacked.shape == shape else reshape(stacked, shape)

    return (layer if is_lookup else _shifted(layer, shift, items))(*map(operand, tensor.inputs))


def _leaves_first_axis(layer: Layer, rank: int) -> bool:
    match layer:
        case Matmul():
            return rank > 2
        case Dense(axis=axis) | Concat(axis=axis) | Gather(axis=axis):
            return axis > 0
        case AlongAxes(axes=axes):
            return 0 not in axes
        case Transpose(order=order):
            return order[0] == 0
        case Pad(widths=widths):
            return not any(widths[0])
    return True


def _shifted(layer: Layer, shift: int, items: int) -> Layer:
    """The layer for operands whose axes have moved along by `shift`, with the items first."""
    match layer:
        case Elementwise() | Matmul():
            return layer
        case Conv() | Pool() if not shift:
            return layer
        case Dense() | Concat() | Gather():
            return replace(layer, axis=layer.axis + shift)
        case AlongAxes(axes=axes) if layer.is_builtin:
            return replace(layer, axes=tuple(axis + shift for axis in axes))
        case Transpose(order=order):
            return Transpose((0, *(axis + shift for axis in order[1 - shift :])))
        case Slice(ranges=ranges):
            return Slice((range(items), *ranges[1 - shift :]))
        case Pad(widths=widths):
            return replace(layer, widths=((0, 0), *widths[1 - shift :]))
    raise ShapeError(f"{layer.kind} takes no batch")
