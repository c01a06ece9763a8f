"""The table of operators, and the two axis orders that their translations move between.

A file's images have their channels last, and the DSL's have them second. Both orders are views of the same memory.
An operator that follows a convolution works on that very tensor, with no view between them, so that they can fuse.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import netkiln.dsl as nk
from netkiln.dsl.importers.checks import choose
from netkiln.dsl.importers.translation import Operators
from netkiln.dsl.layers.views import Transpose
from netkiln.dsl.tensor import Tensor

OPERATORS = Operators()
operator = OPERATORS.register

_Item = TypeVar("_Item")
_ACTIVATIONS: dict[int, Callable[[Tensor], Tensor]] = {
    0: lambda x: x,
    1: nk.relu,
    2: lambda x: nk.clip(x, -1, 1),
    3: nk.relu6,
    4: nk.tanh,
}


def activated(x: Tensor, fused_activation_function: int) -> Tensor:
    return choose("fused_activation_function", fused_activation_function, _ACTIVATIONS)(x)


@dataclass(frozen=True)
class Frame:
    """An order of axes to work in: axis `i` of the frame is axis `order[i]` of the file."""

    order: tuple[int, ...]

    @staticmethod
    def channels_first(rank: int) -> "Frame":
        return Frame((0, rank - 1, *range(1, rank - 1)))

    @staticmethod
    def of(*tensors: Tensor) -> "Frame":
        """The DSL's order if one of `tensors` is an image, and otherwise the file's."""
        rank = max(x.rank for x in tensors)
        image = Frame.channels_first(rank)
        is_image = rank > 3 and any(
            image._made(x) or (x.layer is None and x.array is None and x.rank == 4) for x in tensors
        )
        return image if is_image else Frame(tuple(range(rank)))

    def enter(self, x: Tensor) -> Tensor:
        """`x` in this order. One of lower rank is first extended, as broadcasting does."""
        if self._made(x):
            return x.inputs[0]
        if self._is_plain or x.rank == 0:
            return x
        return nk.transpose(nk.reshape(x, (*[1] * (len(self.order) - x.rank), *x.shape)), self.order)

    def leave(self, y: Tensor) -> Tensor:
        return y if self._is_plain else self._back(y)

    def axis(self, axis: int) -> int:
        return self.order.index(range(len(self.order))[axis])

    def arranged(self, per_axis: Sequence[_Item]) -> list[_Item]:
        return [item for _, item in sorted(zip(map(self.axis, range(len(self.order))), per_axis, strict=True))]

    @property
    def _is_plain(self) -> bool:
        return list(self.order) == sorted(self.order)

    @property
    def _back(self) -> Transpose:
        return Transpose(tuple(map(self.axis, range(len(self.order)))))

    def _made(self, x: Tensor) -> bool:
        return not self._is_plain and x.layer == self._back


def framed(function: Callable[..., Tensor], *tensors: Tensor) -> Tensor:
    """Applies a function that treats all axes alike."""
    frame = Frame.of(*tensors)
    return frame.leave(function(*map(frame.enter, tensors)))


def on_image(function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """Applies a function that takes its channels second."""
    frame = Frame.channels_first(x.rank)
    return frame.leave(function(frame.enter(x)))
