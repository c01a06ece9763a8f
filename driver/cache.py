"""Compiled kernels on disk, by content. Weight values are no part of a kernel, so retraining recompiles nothing."""

import hashlib
import os
import re
import tempfile
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path

import netkiln.dsl
import netkiln.schedules
from netkiln.errors import NetkilnError
from netkiln.schedules.kernel import Kernel, ObjectCode
from netkiln.targets import peephole, toolchain

_SIZE_FIELD = 8
_DEFAULT_MEGABYTES = 500


def cache_folder() -> Path:
    return toolchain.cache_root() / "kernels"


def limit_bytes() -> int:
    text = os.environ.get("NETKILN_CACHE_MB") or str(_DEFAULT_MEGABYTES)
    if not text.isdecimal():
        raise NetkilnError(f"NETKILN_CACHE_MB must be a whole number of megabytes, not {text!r}")
    return int(text) * 10**6


@cache
def _compiler_identity() -> bytes:
    """Changes whenever the code that makes kernels does."""
    digest = hashlib.sha256(version("halide").encode())
    for module in (toolchain, peephole):
        digest.update(Path(str(module.__file__)).read_bytes())
    for package in (netkiln.dsl, netkiln.schedules):
        for path in sorted(Path(package.__path__[0]).rglob("*.py")):
            digest.update(b"" if "importers" in path.parts[-3:] else path.read_bytes())
    return digest.digest()


def kernel_key(kernel: Kernel) -> str:
    return hashlib.sha256(_compiler_identity() + repr(kernel).encode()).hexdigest()[:32]


def fetch(key: str) -> ObjectCode | None:
    """None if the entry is missing or damaged."""
    try:
        entry = (cache_folder() / key).read_bytes()
    except OSError:
        return None
    checksum, body = entry[:32], entry[32:]
    if hashlib.sha256(body).digest() != checksum:
        return None
    with suppress(OSError):
        os.utime(cache_folder() / key)  # marks it as in use
    return ObjectCode(body[_SIZE_FIELD:], int.from_bytes(body[:_SIZE_FIELD]))


def store(key: str, kernel: ObjectCode) -> None:
    body = kernel.scratch_bytes.to_bytes(_SIZE_FIELD) + kernel.code
    with suppress(OSError):  # a read-only or full cache only makes the next build slower
        cache_folder().mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=cache_folder(), delete=False) as file:
            file.write(hashlib.sha256(body).digest() + body)
        Path(file.name).replace(cache_folder() / key)


def trim(limit: int | None) -> int:
    """Deletes the entries longest unused until `limit` bytes or fewer are left, and returns how many are."""
    entries = []
    for path in cache_folder().glob("*"):
        with suppress(OSError):  # another process may be trimming too
            if re.fullmatch(r"[0-9a-f]{32}|tmp\w{8}", path.name):  # the folder may be one of the user's own
                entries.append(((status := path.stat()).st_mtime, status.st_size, path))
    total = sum(size for _, size, _ in entries)
    for _, size, path in sorted(entries):
        if limit is None or total <= limit:
            break
        with suppress(OSError):
            path.unlink()
            total -= size
    return total
