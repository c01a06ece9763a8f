"""How a reader refuses a file, or a part of one."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import halide as hl
import numpy as np

from netkiln.dsl.types import DType, TensorType
from netkiln.errors import ModelFileError, NetkilnError, ShapeError

_Choice = TypeVar("_Choice")


def require(condition: object, otherwise: str) -> None:
    """Refuses the node being translated, for the reason given."""
    if not condition:
        raise ModelFileError(otherwise)


def choose(attribute: str, value: Any, choices: Mapping[Any, _Choice]) -> _Choice:
    """What `value` stands for, if it is one that the translation honours."""
    require(value in choices, f"{attribute} {value!r} is not supported, only {', '.join(map(repr, choices))}")
    return choices[value]


def check_size(shape: Sequence[int], dtype: DType) -> None:
    """Refuses an array that would be over the limits, before it is made. Unlike a tensor, it may be empty."""
    TensorType(tuple(extent or 1 for extent in shape), dtype)


def check_file(path: Path) -> None:
    """Refuses a path that holds no model, whatever the format."""
    try:
        with path.open("rb") as file:
            start = file.read(64)
    except FileNotFoundError:
        raise ModelFileError(f"{path} does not exist") from None
    except OSError as error:
        raise ModelFileError(f"cannot read {path}: {error.strerror}") from None
    require(start, f"{path} is empty")
    if start.startswith(b"version https://git-lfs"):
        raise ModelFileError(f"{path} is a Git LFS pointer, not the file itself; fetch that with `git lfs pull`")


@contextmanager
def blamed(subject: str, *more: type[Exception]) -> Iterator[None]:
    """Names the part of the file behind a refusal. Numbers in a file that fit nothing end here too, as do `more`."""
    faults = (NetkilnError, TypeError, ValueError, LookupError, ArithmeticError, RecursionError, hl.HalideError)
    try:
        with np.errstate(all="ignore"):  # as in the format's engine; a size that overflows is refused where it is used
            yield
    except MemoryError as error:
        raise ModelFileError(f"{subject}: there is not enough memory for it") from error
    except (*faults, *more) as error:
        reason = error.args[0] if isinstance(error, ShapeError) else error  # without its line of Python
        raise ModelFileError(f"{subject}: {reason}") from error
