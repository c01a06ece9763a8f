"""A second algorithm for 2-D convolution, with fewer multiplies. A schedule may choose it in place of `Conv`."""

from collections.abc import Sequence
from dataclasses import dataclass

import halide as hl
import numpy as np

from netkiln.dsl.cook_toom import FastFilter, fast_filter
from netkiln.dsl.layer import Coordinates, Definition, Layer, Source
from netkiln.dsl.layers.window import Window, taps_inside
from netkiln.dsl.types import Array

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
        place = (c, tile_x, tile_y, plane_x, plane_y, n)

        def column_at(x: hl.Expr) -> hl.Expr:
            """The rows' transform of one column of the input, which is zero on the padding."""
            patch = [_padded(image, c, down.position(tile_y * height, k), x) for k in range(rows.reach)]
            return hl.mux(plane_y, _multiply(rows.inputs, patch))

        if width == 1:
            lifted[c, tile_x, tile_y, plane_y, n] = column_at(tile_x)
            x = across.position(tile_x, domain.y)
            if self.skips_padding:
                (x,) = taps_inside((across,), (*image.shape[:2], image.shape[3]), [tile_x], [domain.y], domain)
            term, steps = lifted[i, x, tile_y, term_y, n], [lifted]
        else:
            along_rows[place] = column_at(across.position(tile_x * width, plane_x))
            patch = [along_rows[c, tile_x, tile_y, k, plane_y, n] for k in range(columns.reach)]
            lifted[place] = hl.mux(plane_x, _multiply(columns.inputs, patch))
            term, steps = lifted[i, tile_x, tile_y, term_x, term_y, n], [along_rows, lifted]

        sums[place] = hl.f32(0)
        sums[place] += term * weights[c, i, term_y, term_x]
        products[place] = sums[place]
        planes = [products[c, tile_x, tile_y, plane_x, k, n] for k in range(rows.planes)]
        lowered[place] = hl.mux(plane_y, _multiply(rows.outputs, planes))

        batch, o, y, x = at
        planes = [lowered[o, x // width, y // height, k, y % height, batch] for k in range(columns.planes)]
        value = hl.mux(x % width, _multiply(columns.outputs, planes)) if width > 1 else planes[0]
        return Definition(value + bias[o], (*steps, sums, products, lowered))


def _padded(image: Source, channel: hl.Expr, y: hl.Expr, x: hl.Expr) -> hl.Expr:
    height, width = image.shape[2:]
    value = image[n, channel, hl.clamp(y, 0, height - 1), hl.clamp(hl.likely(x), 0, width - 1)]
    return hl.select(hl.likely((x >= 0) & (x < width)), hl.select((y >= 0) & (y < height), value, 0), 0)


def _multiply(matrix: Array, values: Sequence[hl.Expr]) -> list[hl.Expr]:
    """matrix @ values. The points come as p and -p, so neighbouring rows or columns share their two halves."""

    def mirrored(a: Array, b: Array) -> bool:
        return bool(np.allclose(abs(a), abs(b)) and np.count_nonzero(a) > 1)

    matrix, values = matrix.copy(), list(values)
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
    return sum((value * hl.f32(factor) for factor, value in terms if factor), hl.f32(0))
