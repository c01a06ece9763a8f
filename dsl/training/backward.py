"""Backpropagation: adds the layers that compute gradients to a network."""

from collections.abc import Sequence

import halide as hl

from netkiln.dsl.tensor import Tensor
from netkiln.dsl.training import pools, products, slopes, structure  # noqa: F401  # they declare their rules
from netkiln.dsl.training.adjoint import derived_gradient
from netkiln.dsl.training.rules import declared_rule, summed_to
from netkiln.dsl.types import FLOAT32
from netkiln.errors import NetkilnError


def gradients(y: Tensor, dy: Tensor, sources: Sequence[Tensor]) -> dict[Tensor, Tensor]:
    """The loss's gradient with respect to each of `sources`, nearest to `y` first, given its gradient `dy` at `y`."""
    order, wanted = y.network.tensors([y]), set(sources)
    affected = set(wanted)
    for tensor in order:
        if affected.intersection(tensor.inputs):
            affected.add(tensor)

    sums, found = {y: dy}, {}
    for tensor in reversed(order):
        if tensor in wanted and tensor in sums:
            found[tensor] = sums[tensor]
        for position, source in enumerate(tensor.inputs if tensor in sums else ()):
            # Comparisons and indices only choose, so a gradient takes the other paths.
            if source in affected and source.dtype.kind == tensor.dtype.kind == "f":
                part = _input_gradient(tensor, sums[tensor], position)
                sums[source] = sums[source] + part if source in sums else part

    for source in sources:
        if source not in found:
            _refuse_blocked(source, order)
    return found


def _input_gradient(y: Tensor, dy: Tensor, position: int) -> Tensor:
    assert y.layer
    x, rule = y.inputs[position], declared_rule(y.layer)
    try:
        if not x.dtype == y.dtype == FLOAT32:
            raise NetkilnError("only float32 is trained")
        gradient = (rule and rule(y, dy, position)) or derived_gradient(y, dy, position)
        if gradient.dtype != x.dtype or not _broadcasts(x, gradient):
            raise NetkilnError(f"its rule gives {gradient.type} for an input of {x.type}")
        return summed_to(gradient, x.shape)
    except (hl.HalideError, NetkilnError) as error:
        raise _no_gradient(y, " ".join(str(error).split()).rstrip(".")) from None


def _broadcasts(x: Tensor, to: Tensor) -> bool:
    return x.rank <= to.rank and all(a in (1, b) for a, b in zip(x.shape[::-1], to.shape[::-1], strict=False))


def _refuse_blocked(source: Tensor, order: Sequence[Tensor]) -> None:
    reached = {source}
    for tensor in order:
        if reached.intersection(tensor.inputs):
            if tensor.dtype.kind != "f":
                raise _no_gradient(tensor, f"its output is {tensor.dtype}")
            reached.add(tensor)
    raise NetkilnError(f"the output does not depend on {source.name!r}, so it cannot be trained")


def _no_gradient(y: Tensor, reason: str) -> NetkilnError:
    assert y.layer
    return NetkilnError(
        f"{y.layer.kind} {y.name!r} is on the trained path but has no gradient: {reason}. "
        "Declare one with nk.gradient_of, or name only later layers in `trainable`"
    )
