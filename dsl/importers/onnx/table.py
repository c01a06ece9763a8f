"""The table of operators, and what their translations share."""

from typing import Any

import numpy as np

from netkiln.dsl.importers.checks import require
from netkiln.dsl.importers.translation import Operators
from netkiln.dsl.network import MAX_TENSORS
from netkiln.dsl.types import Array

OPERATORS = Operators()
operator = OPERATORS.register


def integers(values: Array) -> list[int]:
    """An input that holds a shape, axes or the like."""
    require(values.dtype.kind in "iu" or not values.size, f"it needs integers, not {values.dtype}")
    require(values.size <= MAX_TENSORS, f"it needs a few integers, not {values.size:,}")
    return list(map(int, values.flat))


def scalar(values: Array) -> Any:
    require(values.size == 1, f"it needs a single value, not an array of shape {values.shape}")
    return np.ravel(values)[0].item()
