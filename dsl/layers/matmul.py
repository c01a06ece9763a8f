"""The matrix product of two tensors."""

from dataclasses import dataclass

import halide as hl
import numpy as np

from netkiln.dsl.layer import Coordinates, Definition, Layer, Source
from netkiln.dsl.layers.views import reshape
from netkiln.dsl.layers.weighted import shape_of
from netkiln.dsl.network import explained, network_of
from netkiln.dsl.tensor import Operand, Tensor
from netkiln.dsl.types import TensorType, literal
from netkiln.errors import ShapeError


@dataclass(frozen=True)
class Matmul(Layer):
    def infer(self, a: TensorType, b: TensorType) -> TensorType:
        if min(a.rank, b.rank) < 2 or a.shape[-1] != b.shape[-2] or a.dtype != b.dtype:
            raise ShapeError(f"{a} cannot be multiplied by {b}")
        try:
            batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
        except ValueError:
            raise ShapeError(f"the leading axes of {a.shape} and {b.shape} do not broadcast") from None
        return TensorType((*batch, a.shape[-2], b.shape[-1]), a.dtype)

    def operations(self, output: TensorType, a: TensorType, b: TensorType) -> int:
        return 2 * output.size * a.shape[-1]

    def define(self, at: Coordinates, a: Source, b: Source) -> Definition:
        *batch, row, column = at
        k = hl.RDom([(0, a.shape[-1])]).x

        sums = hl.Func("sums")
        sums[at] = literal(0, a.dtype)
        sums[at] += a.broadcast([*batch, row, k]) * b.broadcast([*batch, k, column])
        return Definition(sums[at], (sums,))


def matmul(a: Operand, b: Operand, *, name: str | None = None) -> Tensor:
    """NumPy's `a @ b`: leading axes broadcast, and a vector is a single row or column."""
    network_of([a, b])
    row, column = len(shape_of(a)) == 1, len(shape_of(b)) == 1
    if not row and not column:
        return Matmul()(a, b, name=name)
    a, b = (operand if isinstance(operand, Tensor) else np.asarray(operand) for operand in (a, b))
    with explained("matmul", name):
        product = Matmul()(a[None] if row else a, b[:, None] if column else b)
    *batch, rows, columns = product.shape
    return reshape(product, (*batch, *[rows][row:], *[columns][column:]), name=name)
