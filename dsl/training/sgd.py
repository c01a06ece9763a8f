"""Stochastic gradient descent by PyTorch's rule, which leaves the momentum alone in a step that uses none."""

import halide as hl

from netkiln.dsl.layers.elementwise import elementwise


@elementwise
def next_momentum(old: hl.Expr, weight: hl.Expr, gradient: hl.Expr, momentum: hl.Expr, decay: hl.Expr) -> hl.Expr:
    new = momentum * old + (gradient + decay * weight)
    # That of an idle unit would sink among the subnormals and stay there, which some CPUs are very slow at.
    return hl.select(momentum == 0, old, hl.abs(new) < hl.f32(1e-30), 0, new)


@elementwise
def next_weight(
    weight: hl.Expr, gradient: hl.Expr, velocity: hl.Expr, rate: hl.Expr, momentum: hl.Expr, decay: hl.Expr
) -> hl.Expr:
    return weight - rate * hl.select(momentum == 0, gradient + decay * weight, velocity)


@elementwise
def next_sum(total: hl.Expr, gradient: hl.Expr, batches: hl.Expr) -> hl.Expr:
    """The first batch overwrites the sum, so nothing needs to clear it."""
    return hl.select(batches == 0, gradient, total + gradient)
