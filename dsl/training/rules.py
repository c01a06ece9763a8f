"""The table of declared gradients. A layer that is not in it is differentiated from its definition."""

from collections.abc import Callable

from netkiln.dsl.layer import Layer
from netkiln.dsl.layers.elementwise import Elementwise, ElementwiseFunction
from netkiln.dsl.layers.reduce import reduce_sum
from netkiln.dsl.layers.views import reshape
from netkiln.dsl.tensor import Tensor
from netkiln.dsl.types import Shape

Rule = Callable[[Tensor, Tensor, int], Tensor | None]

_RULES: dict[object, Rule] = {}


def gradient_of(*layers: type[Layer] | ElementwiseFunction) -> Callable[[Rule], Rule]:
    """Declares the gradient of classes of layers, or of elementwise functions.

    The rule is given a layer's output `y`, the loss's gradient `dy` with respect to it, and a position in `y.inputs`.
    It builds the gradient with respect to that input from other layers, or returns None to have it derived. Axes
    along which the input was broadcast are summed afterwards.

    >>> @nk.gradient_of(nk.round)
    ... def straight_through(y, dy, position):
    ...     return dy
    """

    def declare(rule: Rule) -> Rule:
        _RULES.update({layer.formula if isinstance(layer, ElementwiseFunction) else layer: rule for layer in layers})
        return rule

    return declare


def declared_rule(layer: Layer) -> Rule | None:
    """A subclass may compute something else, so it does not inherit a rule."""
    return _RULES.get(layer.formula if isinstance(layer, Elementwise) else type(layer))


def summed_to(x: Tensor, shape: Shape) -> Tensor:
    """Undoes broadcasting from `shape`."""
    padded = (1,) * (x.rank - len(shape)) + shape
    axes = [axis for axis in range(x.rank) if padded[axis] < x.shape[axis]]
    total = reduce_sum(x, axes, keepdims=True) if axes else x
    return total if total.shape == shape else reshape(total, shape)
