"""The table of layers, and what their translations share. Attributes are the fields of a layer's own `*_param`."""

from collections.abc import Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np

from netkiln.dsl.importers.checks import choose, require
from netkiln.dsl.importers.translation import Operators
from netkiln.dsl.types import Array

_Item = TypeVar("_Item")

#: A field that may be given any number of times.
Repeated: TypeAlias = _Item | Sequence[_Item]

OPERATORS = Operators()
layer = OPERATORS.register


def listed(field: Repeated[Any]) -> list[Any]:
    return list(field) if isinstance(field, list | tuple) else [field]


def named(field: str, value: str | int, *names: str | None) -> str:
    """An enumeration's value, which the text may give by number. None stands for a number that is not supported."""
    numbered = {number: name for number, name in enumerate(names) if name}
    return choose(field, numbered.get(value, value) if isinstance(value, int) else value, {n: n for n in names if n})


def shaped(blob: Array | None, *shape: int) -> Array:
    """A blob in the shape that its layer needs. Old files pad every shape to four axes."""
    require(blob is not None, "the .caffemodel lacks one of its blobs, so the weights are of another model")
    values = np.asarray(blob)
    require(
        values.squeeze().shape == tuple(extent for extent in shape if extent != 1),
        f"it needs a blob of shape {shape}, but the .caffemodel has {values.shape}; "
        "the weights are of another model, or for another input size",
    )
    return values.reshape(shape)


def optional_bias(blob: Array | None, bias_term: bool, *shape: int) -> Array | None:
    require(bias_term or blob is None, "it has no bias, but the .caffemodel has one: the weights are of another model")
    return shaped(blob, *shape) if bias_term else None
