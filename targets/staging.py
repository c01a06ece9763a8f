"""A hidden folder that a build is made in, and a process that moves its files into place, or else removes them.

That process outlives a kill of the compiler, so a build folder never ends with half of one build and half of another.
It runs this file as a script, on the standard library alone.
"""

import json
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Self


class Staging:
    def __init__(self, out: Path) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix=".netkiln-", dir=out)).resolve()
        self._mover = subprocess.Popen(
            [sys.executable, "-I", "-S", __file__, self.folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )

    def install(self, files: Sequence[str], stale: Sequence[str]) -> None:
        """Moves `files` out to the folder above, and deletes `stale` there."""
        _, complaint = self._mover.communicate(f"{json.dumps([files, stale])}\n".encode())
        if self._mover.returncode:
            raise OSError(complaint.decode(errors="replace").strip().rpartition("\n")[2])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._mover:  # closes its input, and waits for it
            pass


def _move(folder: Path, order: str) -> None:
    """An order that is empty or cut short is from a build that stopped."""
    try:
        files, stale = json.loads(order) if order.endswith("\n") else ((), ())
        for file in files:
            (folder / file).replace(folder.parent / file)
        for file in stale:
            (folder.parent / file).unlink(missing_ok=True)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    _move(Path(sys.argv[1]), sys.stdin.readline())
