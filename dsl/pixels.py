"""Image inputs that take pixels as a camera or a decoder gives them."""

from collections.abc import Sequence

import numpy as np

from netkiln.dsl.layers.arithmetic import multiply_add
from netkiln.dsl.layers.cast import cast
from netkiln.dsl.layers.views import reshape, transpose
from netkiln.dsl.network import Network
from netkiln.dsl.types import FLOAT32, Array, Shape
from netkiln.errors import NetkilnError

ORDERS = ("rgb", "bgr", "rgba", "bgra", "argb", "abgr", "grey")


def with_pixels(
    net: Network,
    order: str = "rgb",
    *,
    mean: float | Sequence[float] = 0,
    scale: float | Sequence[float] = 1,
    bgr: bool = False,
    name: str | None = None,
) -> Network:
    """A copy of `net` whose image input is uint8 (batch, height, width, channels), with its channels in `order`.

    The network sees (pixel - mean) * scale, as RGB or with `bgr` as BGR, and `mean` and `scale` are in that order.
    Alpha is ignored. `name` picks the input, where more than one is an image.

    >>> nk.compile(nk.with_pixels(nk.read("faces.onnx"), "rgba", mean=127, scale=1 / 128))
    """
    if order not in ORDERS:
        raise NetkilnError(f"pixels are in one of the orders {', '.join(ORDERS)}, not {order!r}")
    channels, net = 1 if order == "grey" else 3, net.copy()
    name, is_planar = _image_input(net, name, channels)
    image = net.inputs[name]
    batch, *extents = shape = (1, *image.shape)[-4:]
    height, width = extents[1:] if is_planar else extents[:2]
    means, scales = (_per_channel(what, given, channels) for what, given in (("mean", mean), ("scale", scale)))

    del net.names[name]
    x = transpose(net.input(name, (batch, height, width, 1 if channels == 1 else len(order)), "uint8"), (0, 3, 1, 2))
    if channels == 3:
        first, second, last = map(order.index, "bgr" if bgr else "rgb")
        step = second - first
        x = x[:, first : last + step if last else None : step]
    x = multiply_add(cast(x, FLOAT32), scales, -means * scales, name=f"{name}.values")
    x = x if is_planar else transpose(x, (0, 2, 3, 1))
    net.replace(image, x if shape == image.shape else reshape(x, image.shape))
    return net


def _image_input(net: Network, name: str | None, channels: int) -> tuple[str, bool]:
    """The input's name, and whether its channels come before its rows."""

    def fits(shape: Shape) -> bool:
        return len(shape) in (3, 4) and channels in (shape[-3], shape[-1])

    images = [key for key, x in net.inputs.items() if x.dtype == FLOAT32 and fits(x.shape) and name in (None, key)]
    if len(images) != 1:
        inputs = ", ".join(f"{key!r} {tensor.type}" for key, tensor in net.inputs.items())
        wanted = f"one float32 input of {channels} channels" + (f" named {name!r}" if name else "")
        raise NetkilnError(f"pixels need {wanted}, but {net.name!r} has {inputs}")
    return images[0], net.inputs[images[0]].shape[-3] == channels


def _per_channel(what: str, given: float | Sequence[float], channels: int) -> Array:
    if np.size(given) not in (1, channels):
        raise NetkilnError(f"the {what} has {np.size(given)} values, but the image has {channels} channels")
    return np.asarray(given, np.float64).reshape(-1, 1, 1)
