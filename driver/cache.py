"""Compiled kernels on disk, by content. Weight values are no part of a kernel, so retraining recompiles nothing."""

import hashlib
import os
import tempfile
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path

import platformdirs

import netkiln.dsl
import netkiln.schedules
from netkiln.schedules.kernel import Kernel, ObjectCode

_SIZE_FIELD = 8


def cache_folder() -> Path:
    return Path(os.environ.get("NETKILN_CACHE") or platformdirs.user_cache_dir("netkiln")) / "kernels"


@cache
def _compiler_identity() -> bytes:
    """Changes whenever the code that makes kernels does."""
    digest = hashlib.sha256(version("halide").encode())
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
    return ObjectCode(body[_SIZE_FIELD:], int.from_bytes(body[:_SIZE_FIELD]))


def store(key: str, kernel: ObjectCode) -> None:
    body = kernel.scratch_bytes.to_bytes(_SIZE_FIELD) + kernel.code
    with suppress(OSError):  # a read-only or full cache only makes the next build slower
        cache_folder().mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=cache_folder(), delete=False) as file:
            file.write(hashlib.sha256(body).digest() + body)
        Path(file.name).replace(cache_folder() / key)
