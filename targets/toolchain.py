"""zig, which compiles the glue and links for every target."""

import subprocess
from pathlib import Path

import ziglang

from netkiln.errors import BuildError

_ZIG = Path(ziglang.__file__).with_name("zig")


def zig(*arguments: str | Path, folder: Path) -> None:
    """Runs one of zig's tools in `folder`."""
    result = subprocess.run([_ZIG, *arguments], cwd=folder, capture_output=True, text=True, errors="replace")
    if result.returncode:
        raise BuildError(f"zig {arguments[0]} failed:\n{result.stderr.strip()}")
