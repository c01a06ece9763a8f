"""How a translation declares the numbered parameters and the stored weights of its layer.

ncnn's blobs have no batch axis, and the DSL's convolutions need one. Translations therefore see every tensor with a
leading axis of extent 1, so that layers meet without a view between them, and can fuse.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import wraps
from types import SimpleNamespace
from typing import Any, TypeAlias

import numpy as np

import netkiln.dsl as nk
from netkiln.dsl.importers.checks import require
from netkiln.dsl.importers.graph import Translation
from netkiln.dsl.importers.ncnn.param import Number, Parameter
from netkiln.dsl.importers.ncnn.weights import Stored
from netkiln.dsl.importers.translation import Operators, attributes_of
from netkiln.dsl.layers.views import Reshape
from netkiln.dsl.tensor import Tensor

#: ncnn's marker for "absent" or "automatic".
UNSET = -233

#: The values of a parameter that has one id per axis, outermost first. None stands for an id that is not given.
Axes: TypeAlias = tuple[int | None, ...]


@dataclass(frozen=True)
class Declaration:
    translation: Translation
    ids: Mapping[str, int | tuple[int, ...]]
    stored: Callable[[Any], Sequence[Stored]]

    def named(self, parameters: Mapping[int, Parameter]) -> dict[str, Any]:
        """The parameters by name, with the types that ncnn reads them as."""
        signature = inspect.signature(self.translation).parameters
        values: dict[str, Any] = {}
        for name, key in self.ids.items():
            annotation = signature[name].annotation if name in signature else None
            if isinstance(key, tuple):
                values[name] = tuple(_typed(i, parameters[i], int) if i in parameters else None for i in key)
            elif key in parameters:
                values[name] = _typed(key, parameters[key], annotation)
        return values

    def attributes(self, parameters: Mapping[int, Parameter]) -> dict[str, Any]:
        """What the translation is called with. An undeclared id stays in, to be refused."""
        declared = np.hstack([[], *self.ids.values()])
        wanted = attributes_of(self.translation)
        known = {name: value for name, value in self.named(parameters).items() if name in wanted}
        return known | {str(key): value for key, value in parameters.items() if key not in declared}

    def arrays(self, parameters: Mapping[int, Parameter]) -> list[Stored]:
        """What the layer keeps in the .bin file."""
        signature = inspect.signature(self.translation).parameters
        defaults = {name: signature[name].default if name in signature else 0 for name in self.ids}
        values = defaults | self.named(parameters)
        require("int8" in signature or not values.get("int8"), "this layer is not supported in int8")
        return [stored for stored in self.stored(SimpleNamespace(**values)) if stored.size]


class Layers(Operators):
    def __init__(self) -> None:
        self.declarations: dict[str, Declaration] = {}

    def describe(self, operator: str) -> list[str]:
        ids = self.declarations[operator].ids
        honoured = ids.keys() - {"int8"} | set(attributes_of(self[operator]))
        return [f"{'/'.join(map(str, np.atleast_1d(key)))} {name}" for name, key in ids.items() if name in honoured]


OPERATORS = Layers()


def layer(
    operator: str, stored: Callable[[Any], Sequence[Stored]] = lambda _: (), **ids: int | tuple[int, ...]
) -> Callable[[Translation], Translation]:
    """Decorates the translation of a layer, giving the id of each parameter that it honours.

    `stored` lists, from those parameters, the layer's arrays in the .bin file. They follow its blobs as inputs.
    """

    def add(translation: Translation) -> Translation:
        @wraps(translation)
        def batched(*inputs: Any, **attributes: Any) -> list[Tensor]:
            results = translation(*(_with_batch(x) if isinstance(x, Tensor) else x for x in inputs), **attributes)
            return [nk.reshape(y, y.shape[1:]) for y in (results if isinstance(results, list) else [results])]

        OPERATORS[operator] = batched
        OPERATORS.declarations[operator] = Declaration(translation, ids, stored)
        return translation

    return add


def axis_of(x: Tensor, axis: int) -> int:
    """The axis of `x` that ncnn, which does not count the batch, calls `axis`."""
    require(1 - x.rank <= axis < x.rank - 1, f"axis {axis} is outside shape {x.shape[1:]}")
    return axis % (x.rank - 1) + 1


def like_width(values: Axes, default: int) -> tuple[int, ...]:
    """Fills in a parameter's axes: the width defaults to `default`, and the others to the width."""
    width = default if values[-1] is None else values[-1]
    return tuple(width if value is None else value for value in values)


def _with_batch(x: Tensor) -> Tensor:
    if isinstance(x.layer, Reshape) and x.inputs[0].shape == (1, *x.shape):
        return x.inputs[0]
    return nk.reshape(x, (1, *x.shape))


def _typed(key: int, value: Parameter, annotation: Any) -> Any:
    if annotation is None:  # it is only the size of an array, or has no effect
        require(not isinstance(value, str | list), f"parameter {key} must be a number, not {value!r}")
        return value
    is_array = annotation in (Sequence[int], Sequence[float])
    expected = "an array" if is_array else "a string" if annotation is str else "a number"
    found = "an array" if isinstance(value, list) else "a string" if isinstance(value, str) else "a number"
    require(expected == found, f"parameter {key} must be {expected}, not {value!r}")
    if isinstance(value, str):
        return value
    is_float = annotation in (float, float | None, Sequence[float])
    numbers = [_number(key, item, is_float) for item in (value if isinstance(value, list) else [value])]
    return numbers if is_array else numbers[0]


def _number(key: int, number: Number, is_float: bool) -> Number:
    """ncnn takes an integer for a float, but not 2.0 for 2."""
    require(is_float or isinstance(number, int) or number == 0, f"parameter {key} must be an integer, not {number}")
    return float(np.float32(number)) if is_float else int(number)
