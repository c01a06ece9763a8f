"""Resizing, one axis at a time. Which inputs each output takes, and how much of each, is tabulated at compile time."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import halide as hl
import numpy as np

from netkiln.dsl.layer import Coordinates, Definition, Layer, Source
from netkiln.dsl.layers.gather import gather
from netkiln.dsl.layers.logic import where
from netkiln.dsl.layers.views import reshape
from netkiln.dsl.network import explained
from netkiln.dsl.tensor import Tensor
from netkiln.dsl.types import FLOAT32, Array, Shape, TensorType, literal
from netkiln.errors import ShapeError

_MOST_UNROLLED_TAPS = 8
#: A position this close to half-way is a tie that the rounding of a scale has moved.
_TIE = 1e-6


@dataclass(frozen=True)
class Repeat(Layer):
    """Nearest-neighbour enlargement by a whole factor along each axis."""

    factors: Shape

    def infer(self, x: TensorType) -> TensorType:
        return TensorType(tuple(map(math.prod, zip(x.shape, self.factors, strict=True))), x.dtype)

    def operations(self, output: TensorType, x: TensorType) -> int:
        return 0

    def define(self, at: Coordinates, x: Source) -> hl.Expr:
        return x[[position // factor for position, factor in zip(at, self.factors, strict=True)]]


@dataclass(frozen=True)
class Resample(Layer):
    """A weighted sum of positions along `axis`. Both tables are (taps, outputs)."""

    axis: int

    def infer(self, x: TensorType, positions: TensorType, weights: TensorType) -> TensorType:
        if x.dtype.kind != "f":
            raise ShapeError(f"only floats can be interpolated, not {x}")
        if positions.shape != weights.shape or positions.dtype != np.int32:
            raise ShapeError(f"positions {positions} and weights {weights} are not tables of the same taps")
        x.check_axes(self.axis)
        return TensorType((*x.shape[: self.axis], positions.shape[1], *x.shape[self.axis + 1 :]), x.dtype)

    def operations(self, output: TensorType, x: TensorType, positions: TensorType, weights: TensorType) -> int:
        return 2 * output.size * positions.shape[0]

    def define(self, at: Coordinates, x: Source, positions: Source, weights: Source) -> hl.Expr | Definition:
        def term(tap: hl.Expr) -> hl.Expr:
            position = hl.clamp(positions[tap, at[self.axis]], 0, x.shape[self.axis] - 1)
            return x[*at[: self.axis], position, *at[self.axis + 1 :]] * weights[tap, at[self.axis]]

        if (taps := positions.shape[0]) <= _MOST_UNROLLED_TAPS:
            return sum(map(term, range(1, taps)), term(0))
        sums = hl.Func("sums")
        sums[at] = literal(0, x.dtype)
        sums[at] += term(hl.RDom([(0, taps)]).x)
        return Definition(sums[at], (sums,))


@dataclass(frozen=True)
class _Stretch:
    """The resizing of one axis. `scale` is set where it is not simply `size / extent`."""

    axis: int
    extent: int
    size: int
    scale: float | None
    region: Sequence[float]

    @property
    def factor(self) -> float:
        return self.size / self.extent if self.scale is None else self.scale

    def unscaled(self, positions: Array) -> Array:
        # Rounding must not break an exact tie: sizes divide last, and a scale divides in its own precision.
        if self.scale is None:
            return np.asarray(positions * self.extent / self.size)
        return np.asarray(positions.astype(FLOAT32) / np.float32(self.scale), np.float64)

    def centred(self, at: Array) -> Array:
        """Half-pixel positions, with what a rounded-down size leaves over shared between both ends."""
        factor, extent = np.float32(self.factor), np.float32(self.extent)
        margin = extent / 2 * (1 - self.size / (factor * extent))
        return np.asarray(margin + (at + 0.5) / factor - 0.5, FLOAT32).astype(np.float64)

    def spread(self, at: Array, start: float, end: float, alone: float) -> Array:
        last = self.extent - 1
        return start * last + at * (end - start) * last / (self.size - 1) if self.size > 1 else at + alone * last


#: Where in the input each output position lies. The names are ONNX's.
_COORDINATES: dict[str, Callable[[Array, _Stretch], Array]] = {
    "half_pixel": lambda at, s: s.unscaled(at + 0.5) - 0.5,
    "half_pixel_symmetric": lambda at, s: s.centred(at),
    "pytorch_half_pixel": lambda at, s: s.unscaled(at + 0.5) - 0.5 if s.size > 1 else at,
    "tf_half_pixel_for_nn": lambda at, s: s.unscaled(at + 0.5),
    "asymmetric": lambda at, s: s.unscaled(at),
    "align_corners": lambda at, s: s.spread(at, 0, 1, 0),
    "tf_crop_and_resize": lambda at, s: s.spread(at, s.region[0], s.region[1], sum(s.region) / 2),
}
_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda position: np.ceil(position - 0.5 - _TIE),
    "round_prefer_ceil": lambda position: np.floor(position + 0.5 + _TIE),
    "floor": np.floor,
    "ceil": np.ceil,
}
#: How far each mode's filter reaches to either side.
_RADII = {"nearest": 0, "linear": 1, "cubic": 2}


def resize(
    x: Tensor,
    size: int | Sequence[int] | None = None,
    *,
    scale: float | Sequence[float] | None = None,
    axes: Sequence[int] | None = None,
    mode: str = "nearest",
    coordinates: str = "half_pixel",
    rounding: str = "round_prefer_floor",
    cubic_coefficient: float = -0.75,
    exclude_outside: bool = False,
    antialias: bool = False,
    region: Sequence[Sequence[float]] | None = None,
    fill: float = 0.0,
    name: str | None = None,
) -> Tensor:
    """Resizes `axes`, by default all after the channels, to `size` or by `scale`, as ONNX's Resize does.

    `mode` is "nearest", "linear" or "cubic". `coordinates` places the outputs in the input: "half_pixel",
    "half_pixel_symmetric", "pytorch_half_pixel", "tf_half_pixel_for_nn", "asymmetric", "align_corners", or
    "tf_crop_and_resize", which takes a (start, end) `region` of 0 to 1 per axis and gives `fill` outside the input.
    `rounding` picks the nearest: "round_prefer_floor", "round_prefer_ceil", "floor" or "ceil".
    Given both, `size` sets the shape and `scale` the coordinates.
    """
    with explained("resize", name):
        for given, known in ((mode, _RADII), (coordinates, _COORDINATES), (rounding, _ROUNDINGS)):
            if given not in known:
                raise ShapeError(f"{given!r} is not one of {', '.join(known)}")
        stretches = _stretches(x, size, scale, range(2, x.rank) if axes is None else axes, region)
        factors, is_outside = [1] * x.rank, np.zeros((), bool)
        # A pass along an inner axis may have to gather, so it comes where the tensor is smallest.
        for stretch in sorted(stretches, key=lambda s: (s.factor > 1, -s.axis if s.factor > 1 else s.axis)):
            at = np.arange(stretch.size, dtype=np.float64)
            centres = _COORDINATES[coordinates](at, stretch)
            if coordinates == "tf_crop_and_resize":
                beyond = (centres < 0) | (centres > stretch.extent - 1)
                is_outside = is_outside | beyond.reshape(-1, *[1] * (x.rank - stretch.axis - 1))
            if mode == "nearest" or (stretch.size == stretch.extent and (centres == at).all()):
                nearest = np.clip(_ROUNDINGS[rounding](centres), 0, stretch.extent - 1).astype(np.int32)
                if np.array_equal(nearest, np.arange(stretch.extent).repeat(stretch.size // stretch.extent)):
                    factors[stretch.axis] = stretch.size // stretch.extent
                else:
                    x = gather(x, nearest, stretch.axis)
            else:
                width = max(1 / stretch.factor, 1) if antialias else 1
                positions, weights = _taps(centres, stretch.extent, mode, width, cubic_coefficient, exclude_outside)
                x = Resample(stretch.axis)(
                    x, positions, x.network.constant(weights, np.promote_types(x.dtype, FLOAT32))
                )
        x = Repeat(tuple(factors))(x) if max(factors, default=1) > 1 else x
        return reshape(where(is_outside, np.array(fill, x.dtype), x) if is_outside.any() else x, x.shape, name=name)


def _stretches(
    x: Tensor,
    size: int | Sequence[int] | None,
    scale: float | Sequence[float] | None,
    axes: Sequence[int],
    region: Sequence[Sequence[float]] | None,
) -> list[_Stretch]:
    resolved = list(map(x.type.axis, axes))
    extents = np.array([x.shape[axis] for axis in resolved], np.int64)
    if size is None and scale is None:
        raise ShapeError("it needs a size or a scale")
    for what, given, shape in (("size", size, ()), ("scale", scale, ()), ("region", region, (2,))):
        if given is not None and np.shape(given) not in (shape, (len(resolved), *shape)):
            raise ShapeError(f"{what} {given} does not fit axes {resolved} of {x.shape}")
    scales = np.broadcast_to(np.asarray(1 if scale is None else scale, FLOAT32), len(resolved))
    sizes = np.floor(extents.astype(FLOAT32) * scales) if size is None else np.broadcast_to(size, len(resolved))
    if not (np.isfinite(sizes) & (sizes >= 1) & (sizes % 1 == 0) & (scales > 0)).all() or len(set(resolved)) < len(
        axes
    ):
        raise ShapeError(f"axes {resolved} of {x.shape} cannot be resized to {sizes.tolist()}")
    new = dict(zip(resolved, map(int, sizes), strict=True))
    TensorType(tuple(new.get(axis, extent) for axis, extent in enumerate(x.shape)), x.dtype)  # refuses what is too big
    regions = np.broadcast_to((0, 1) if region is None else region, (len(resolved), 2)).tolist()
    return [
        _Stretch(axis, x.shape[axis], new[axis], None if scale is None else factor, part)
        for axis, factor, part in zip(resolved, scales.tolist(), regions, strict=True)
    ]


def _taps(centres: Array, extent: int, mode: str, width: float, a: float, exclude_outside: bool) -> tuple[Array, Array]:
    """The positions and weights of a filter, made `width` times wider, around each centre."""
    reach = math.ceil(_RADII[mode] * width)
    positions = np.floor(centres) + np.arange(1 - reach, reach + 1)[:, None]
    d = np.minimum(np.abs(positions - centres) / width, _RADII[mode])
    if mode == "linear":
        weights = 1 - d
    else:  # Keys' cubic
        weights = np.where(d <= 1, ((a + 2) * d - (a + 3)) * d * d + 1, a * (d - 1) * (d - 2) ** 2)
    if exclude_outside:
        weights = weights * ((positions >= 0) & (positions < extent))
    totals = weights.sum(axis=0)
    return np.clip(positions, 0, extent - 1).astype(np.int32), weights / np.where(totals == 0, 1, totals)
