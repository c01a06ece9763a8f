"""Users' names, made into C identifiers."""

import re
import unicodedata
from collections.abc import Iterable

#: With `_t` after them, these are types of C's own headers.
_C_TYPES = re.compile(r"u?int(_least|_fast)?(\d+|ptr|max)|s?size|ptrdiff|wchar|wint|float|double|time|clock|off|pid")


def identifier(name: str) -> str:
    """ASCII letters, digits and single underscores only. It may start with a digit, so it needs a prefix."""
    plain = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode()
    return "_".join(re.findall("[A-Za-z0-9]+", plain))[:64]


def library_prefix(name: str) -> str:
    """The start of a network's C names and file names."""
    prefix = identifier(name)
    # `halide_` is renamed in every object, and `nk_` belongs to the glue.
    usable = prefix[:1].isalpha() and not re.match("(halide|nk)(_|$)", prefix) and not _C_TYPES.fullmatch(prefix)
    return prefix if usable else f"net_{prefix}".rstrip("_")


def distinct_identifiers(names: Iterable[str]) -> list[str]:
    """An identifier for each name. No two are alike, even in upper case."""
    chosen: dict[str, str] = {}
    for name in names:
        candidate = identifier(name) or "tensor"
        while candidate.upper() in chosen:
            candidate += f"_{len(chosen)}"
        chosen[candidate.upper()] = candidate
    return list(chosen.values())
