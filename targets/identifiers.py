"""Users' names, made into C identifiers."""

import re
import unicodedata
from collections.abc import Iterable

#: For these, NAME.h, NAME_t or -lNAME would hide or clash with something of the C library's.
_TAKEN = re.compile(
    r"(halide|nk|pthread)(_.*)?"  # `halide_` is renamed in every object, and `nk_` belongs to the glue
    r"|u?int(_(fast|least))?(\d+|max|ptr)|b?float\d*|double|s?size|ptrdiff|max_align|w(char|int|ctype)|char\d+|l*div"
    r"|clock|dev|error|fpos|[gpu]?id|ino|key|mode|off|register|sem|speed|stack|thrd|timer?"
    r"|std(arg|atomic|bool|def|int|io|lib)|alloca|assert|complex|ctype|dirent|dlfcn|endian|errno|fcntl|features|fenv"
    r"|inttypes|io|limits|locale|malloc|math|memory|poll|process|sched|semaphore|setjmp|signal|strings?|threads"
    r"|unistd|windows|c|m|dl|rt|gcc",
    re.IGNORECASE,
)


def identifier(name: str) -> str:
    """ASCII letters, digits and single underscores only. It may start with a digit, so it needs a prefix."""
    plain = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode()
    return "_".join(re.findall("[A-Za-z0-9]+", plain))[:64]


def library_prefix(name: str) -> str:
    """The start of a network's C names and file names."""
    prefix = identifier(name)
    usable = prefix[:1].isalpha() and not _TAKEN.fullmatch(prefix)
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
