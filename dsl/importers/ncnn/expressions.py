"""ncnn's shape expressions, such as `-1,*(0h,2),+(1c,2)`: prefix arithmetic on the extents of a layer's inputs."""

import math
import operator
import re
from collections import deque
from collections.abc import Callable, Sequence

from netkiln.dsl.importers.checks import choose, require
from netkiln.dsl.tensor import Tensor

_FUNCTIONS: dict[str, Callable[..., float]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.floordiv,
    "neg": operator.neg,
    "abs": abs,
    "max": max,
    "min": min,
    "square": lambda x: x * x,
    "round": lambda x: math.trunc(x + math.copysign(0.5, x)),
    **{name: getattr(math, name) for name in ("trunc", "ceil", "floor", "sqrt", "pow", "fmod")},
}


def extents(x: Tensor) -> dict[str, int]:
    """The extents of a tensor with a batch axis, by ncnn's letters. An absent axis has extent 1."""
    return dict.fromkeys("whdc", 1) | dict(zip(letters(x.rank - 1), x.shape[1:], strict=True)) | {"n": 1}


def letters(rank: int) -> str:
    """ncnn's names for the axes of a blob, outermost first."""
    return choose("a blob of rank", rank, {1: "w", 2: "hw", 3: "chw", 4: "cdhw"})


def evaluate(expression: str, inputs: Sequence[Tensor]) -> list[int]:
    """The values of a list of expressions, in the order written."""
    tokens = deque(re.findall(r"[()]|[^(),\s]+", f"({expression})"))

    def arguments() -> list[float]:
        tokens.popleft()
        values = []
        while tokens[0] != ")":
            values.append(term(tokens.popleft()))
        tokens.popleft()
        return values

    def term(token: str) -> float:
        if tokens[0] == "(":
            return choose("the function", token, _FUNCTIONS)(*arguments())
        return extents(inputs[int(token[0])])[token[1]] if re.fullmatch(r"\d[whdcn]", token) else float(token)

    require(expression.count("(") == expression.count(")"), f"the brackets of {expression!r} do not pair up")
    return [int(value) for value in arguments()]
