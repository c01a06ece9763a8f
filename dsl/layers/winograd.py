"""A second algorithm for 2-D convolution, with fewer multiplies. A schedule may choose it in place of `Conv`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import halide as hl
import numpy as np

from netkiln.dsl.cook_toom import INTEGER_FILTERS, FastFilter, fast_filter
from netkiln.dsl.layer import Coordinates, Definition, Layer, Source
from netkiln.dsl.layers.window import Window, taps_inside
from netkiln.dsl.types import Array, literal

#: The output channel or input channel, and the batch; a tile's row and column; a plane of each axis's transform.
c, n, tile_y, tile_x, plane_y, plane_x = map(hl.Var, ("c", "n", "tile_y", "tile_x", "plane_y", "plane_x"))


@dataclass(frozen=True)
class WinogradConv(Layer):
    """Computes `tile` (rows, columns) outputs at a time. With one column, only the rows are transformed.

    The weights are (out, in, rows, columns) after `weight_transform`. The steps are the input transformed along
    its rows, then its columns, the sums over channels, and those transformed back along the rows.
    """

    window: Window
    tile: tuple[int, int]
    #: With one column: whether taps on the padding are left out of the sums, rather than multiplied by zeros.
    skips_padding: bool = False

    #: The types of the transformed input, of the sums, and of the transform back.
    types: ClassVar[tuple[hl.Type, hl.Type, hl.Type]] = hl.Float(32), hl.Float(32), hl.Float(32)

    @property
    def filters(self) -> tuple[FastFilter, FastFilter]:
        rows, columns = (fast_filter(m, span.taps, span.stride) for m, span in zip(self.tile, self.window, strict=True))
        return rows, columns

    @property
    def terms(self) -> int:
        """How many products each input channel adds to one sum."""
        return self.filters[0].depth * self.filters[1].depth

    def weight_transform(self) -> Array:
        """The matrix from a kernel's taps to its transformed values, both flattened."""
        rows, columns = self.filters
        return np.kron(rows.weights, columns.weights)

    def define(self, at: Coordinates, image: Source, weights: Source, bias: Source) -> Definition:
        rows, columns = self.filters
        (height, width), (down, across) = self.tile, self.window
        domain = hl.RDom([(0, rows.depth), (0, columns.depth), (0, image.shape[1])])
        term_y, term_x, i = plane_y * rows.depth + domain.x, plane_x * columns.depth + domain.y, domain.z
        along_rows, lifted, sums, products, lowered = map(
            hl.Func, ("along_rows", "lifted", "sums", "products", "lowered")
        )
        lifted_type, sum_type, lowered_type = self.types
        place = (c, tile_x, tile_y, plane_x, plane_y, n)

        def column_at(x: hl.Expr) -> hl.Expr:
            """The rows' transform of one column of the input, which is zero on the padding."""
            patch = [_padded(image, c, down.position(tile_y * height, k), x) for k in range(rows.reach)]
            return hl.mux(plane_y, transformed(rows.inputs, [hl.cast(lifted_type, value) for value in patch]))

        if width == 1:
            lifted[c, tile_x, tile_y, plane_y, n] = column_at(tile_x)
            x = across.position(tile_x, domain.y)
            if self.skips_padding:
                (x,) = taps_inside((across,), (*image.shape[:2], image.shape[3]), [tile_x], [domain.y], domain)
            term, steps = lifted[i, x, tile_y, term_y, n], [lifted]
        else:
            along_rows[place] = column_at(across.position(tile_x * width, plane_x))
            patch = [along_rows[c, tile_x, tile_y, k, plane_y, n] for k in range(columns.reach)]
            lifted[place] = hl.mux(plane_x, transformed(columns.inputs, patch))
            term, steps = lifted[i, tile_x, tile_y, term_x, term_y, n], [along_rows, lifted]

        sums[place] = hl.cast(sum_type, 0)
        sums[place] += hl.cast(sum_type, term) * hl.cast(sum_type, weights[c, i, term_y, term_x])
        products[place] = hl.cast(lowered_type, sums[place])
        planes = [products[c, tile_x, tile_y, plane_x, k, n] for k in range(rows.planes)]
        lowered[place] = hl.mux(plane_y, transformed(rows.outputs, planes))

        batch, o, y, x = at
        planes = [lowered[o, x // width, y // height, k, y % height, batch] for k in range(columns.planes)]
        value = hl.mux(x % width, transformed(columns.outputs, planes)) if width > 1 else planes[0]
        return Definition(self.unscaled(value) + bias[o], (*steps, sums, products, lowered))

    def unscaled(self, value: hl.Expr) -> hl.Expr:
        return value


@dataclass(frozen=True)
class IntegerWinogradConv(WinogradConv):
    """For a 3x3 `Conv` with small sums, and exact.

    The filters hold only integers, so they give a multiple of the result. Transformed bytes fit in 16 bits. What comes
    after them wraps round in 32, which does no harm: it is all linear, and the multiple itself is found modulo 2 ** 32.
    """

    types = hl.Int(16), hl.Int(32), hl.UInt(32)

    @property
    def filters(self) -> tuple[FastFilter, FastFilter]:
        return INTEGER_FILTERS[self.tile[0]], INTEGER_FILTERS[self.tile[1]]

    def unscaled(self, value: hl.Expr) -> hl.Expr:
        """Divides by the multiple's odd part through its inverse, and by the rest with a shift."""
        multiple = self.filters[0].gain * self.filters[1].gain
        shift = (multiple & -multiple).bit_length() - 1
        inverse = literal(pow(multiple >> shift, -1, 2**32), np.dtype("uint32"))
        return hl.reinterpret(hl.Int(32), value * inverse) >> shift


def _padded(image: Source, channel: hl.Expr, y: hl.Expr, x: hl.Expr) -> hl.Expr:
    height, width = image.shape[2:]
    value = image[n, channel, hl.clamp(y, 0, height - 1), hl.clamp(hl.likely(x), 0, width - 1)]
    return hl.select(hl.likely((x >= 0) & (x < width)), hl.select((y >= 0) & (y < height), value, 0), 0)


def transformed(matrix: Array, values: Sequence[hl.Expr]) -> list[hl.Expr]:
    """matrix @ values. The points come as p and -p, so neighbouring rows or columns share their two halves."""

    def mirrored(a: Array, b: Array) -> bool:
        return bool(np.allclose(abs(a), abs(b)) and np.count_nonzero(a) > 1)

    matrix, values = matrix.astype(np.float64), list(values)
    for k in range(len(values) - 1):
        a, b = matrix[:, k].copy(), matrix[:, k + 1].copy()
        if len(matrix) < len(values) and mirrored(a, b):
            matrix[:, k], matrix[:, k + 1] = (a + b) / 2, (a - b) / 2
            values[k : k + 2] = values[k] + values[k + 1], values[k] - values[k + 1]
    results: list[hl.Expr] = []
    while (k := len(results)) < len(matrix):
        if k + 1 < len(matrix) and mirrored(matrix[k], matrix[k + 1]):
            even, odd = (_dot((matrix[k] + sign * matrix[k + 1]) / 2, values) for sign in (1, -1))
            results += [even + odd, even - odd]
        else:
            results.append(_dot(matrix[k], values))
    return results


def _dot(factors: Array, values: Sequence[hl.Expr]) -> hl.Expr:
    # A term with factor 1 goes first, so that every other term is one multiply-add.
    terms = sorted(zip(factors.round(12).tolist(), values, strict=True), key=lambda term: term[0] != 1)
    if not (dtype := (values[0] + 0).type()).is_float():  # a call of a Func has no type until it is used
        signed = (value * int(factor) if factor > 0 else 0 - value * int(-factor) for factor, value in terms if factor)
        return sum(signed, hl.cast(dtype, 0))
    return sum((value * hl.f32(factor) for factor, value in terms if factor), hl.f32(0))
