"""Losses, each with its gradient at the network's output."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from netkiln.dsl.layers.cast import cast
from netkiln.dsl.layers.logic import equal
from netkiln.dsl.layers.maths import exp, square
from netkiln.dsl.layers.reduce import reduce_mean, reduce_sum
from netkiln.dsl.layers.softmax import Softmax, log_softmax
from netkiln.dsl.rewrites.matching import behind_views
from netkiln.dsl.tensor import Tensor
from netkiln.errors import NetkilnError

TARGETS = "targets"


class Loss(NamedTuple):
    targets: Tensor
    mean: Tensor
    gradient: Tensor


def cross_entropy(logits: Tensor) -> Loss:
    """Logits are (batch, classes, ...), and the targets are int32 labels without the axis of classes."""
    if logits.rank < 2:
        raise NetkilnError(f"cross_entropy takes logits of shape (batch, classes, ...), not {logits.shape}")
    last = behind_views(logits)
    if isinstance(last.layer, Softmax) and not last.layer.logarithm:
        raise NetkilnError(f"cross_entropy takes logits, so end the network before the softmax {last.name!r}")
    batch, classes, *pixels = logits.shape
    labels = logits.network.input(TARGETS, (batch, *pixels), "int32")
    is_label = equal(labels[:, None], np.arange(classes, dtype="int32").reshape(-1, *[1] * len(pixels)))
    one_hot, logarithms, share = cast(is_label, logits.dtype), log_softmax(logits, 1), 1 / labels.type.size
    return Loss(labels, reduce_sum(one_hot * logarithms) * -share, (exp(logarithms) - one_hot) * share)


def mse(y: Tensor) -> Loss:
    """The mean over all elements of the squared error."""
    targets = y.network.input(TARGETS, y.shape)
    error = y - targets
    return Loss(targets, reduce_mean(square(error)), error * (2 / y.type.size))


LOSSES: dict[str, Callable[[Tensor], Loss]] = {"cross_entropy": cross_entropy, "mse": mse}
