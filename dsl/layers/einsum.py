"""Einstein summation, as transposes and matrix products."""

import math
import re
from typing import NamedTuple

from netkiln.dsl.layers.reduce import reduce_sum
from netkiln.dsl.layers.views import reshape, transpose
from netkiln.dsl.network import explained, named
from netkiln.dsl.tensor import Tensor
from netkiln.dsl.types import Shape
from netkiln.errors import ShapeError

#: The labels of the axes that "..." stands for, aligned at the end. They sort before the letters.
_UNNAMED = "01234567"


class _Term(NamedTuple):
    tensor: Tensor
    labels: str

    def extents(self, labels: str) -> Shape:
        return tuple(self.tensor.shape[self.labels.index(label)] for label in labels)

    def arranged(self, labels: str) -> Tensor:
        """The axes of `labels` in that order, summed over the others."""
        summed = [axis for axis, label in enumerate(self.labels) if label not in labels]
        kept = _among(self.labels, labels)
        return transpose(reduce_sum(self.tensor, summed) if summed else self.tensor, list(map(kept.index, labels)))


def _among(labels: str, others: str) -> str:
    return "".join(label for label in labels if label in others)


def _without(labels: str, others: str) -> str:
    return "".join(label for label in labels if label not in others)


def _term(text: str, tensor: Tensor) -> _Term:
    unnamed = max(tensor.rank - len(text.replace("...", "")), 0)
    labels = text.replace("...", _UNNAMED[len(_UNNAMED) - unnamed :])
    if not len(set(labels)) == len(labels) == tensor.rank:
        raise ShapeError(f"{text!r} must name each axis of {tensor.shape} once")
    return _Term(tensor, labels)


def _product(a: _Term, b: _Term, needed: str) -> _Term:
    shared = _among(a.labels, b.labels)
    batch, inner = _among(shared, needed), _without(shared, needed)
    rows, columns = (_among(_without(term.labels, shared), needed) for term in (a, b))
    if a.extents(inner) != b.extents(inner):
        raise ShapeError(f"{a.tensor.shape} and {b.tensor.shape} differ along {inner!r}")
    depth = math.prod(a.extents(inner))
    left = reshape(a.arranged(batch + rows + inner), (*a.extents(batch), -1, depth))
    product = left @ reshape(b.arranged(batch + inner + columns), (*b.extents(batch), depth, -1))
    return _Term(reshape(product, (*product.shape[:-2], *a.extents(rows), *b.extents(columns))), batch + rows + columns)


def einsum(equation: str, *operands: Tensor, name: str | None = None) -> Tensor:
    """NumPy's `einsum`, multiplying from left to right. No operand may repeat a label, as a diagonal does."""
    with explained("einsum", name):
        inputs, arrow, output = equation.replace(" ", "").partition("->")
        texts = inputs.split(",")
        is_valid = all(re.fullmatch(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*", text) for text in (*texts, output))
        if not is_valid or len(texts) != len(operands):
            raise ShapeError(f"{equation!r} is not an equation for {len(operands)} operands")
        result, *rest = terms = list(map(_term, texts, operands))
        labels = "".join(term.labels for term in terms)
        if not arrow:
            output = "..." + "".join(sorted(c for c in labels if c.isalpha() and labels.count(c) == 1))
        output = output.replace("...", _among(_UNNAMED, labels))
        if len(set(output) & set(labels)) < len(output):
            raise ShapeError(f"the output of {equation!r} must take each of its labels once, from the inputs")
        while rest:
            result = _product(result, rest.pop(0), output + "".join(term.labels for term in rest))
        return named(result.arranged(output), name)
