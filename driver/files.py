"""Writes a file so that an interruption or a full disk leaves the last one whole."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from netkiln.errors import NetkilnError


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A new file, which takes the place of `path` once it is whole on disk. A device or pipe is just written."""
    try:
        if path.exists() and not path.is_file():
            with path.open("wb") as file:
                yield file
            return
        real = path.resolve()
        real.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".netkiln-", dir=real.parent) as folder:
            with (new := Path(folder, "new")).open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            if real.exists():
                shutil.copymode(real, new)
            new.replace(real)
    except OSError as error:
        raise NetkilnError(f"cannot write {path}: {error.strerror or error}") from error


def beside(path: Path, suffix: str) -> Path:
    """The file with the stem of `path` and `suffix`, in upper or lower case."""
    twins = [path.with_suffix(suffix), path.with_suffix(suffix.upper())]
    return next((twin for twin in twins if twin.exists()), twins[0])
