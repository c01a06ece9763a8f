"""zig, which compiles the glue and links for every target."""

import subprocess
from pathlib import Path

import ziglang

from netkiln.errors import BuildError
from netkiln.targets.description import Target

_ZIG = Path(ziglang.__file__).with_name("zig")


def zig(*arguments: str | Path, folder: Path) -> None:
    """Runs one of zig's tools in `folder`."""
    result = subprocess.run([_ZIG, *arguments], cwd=folder, capture_output=True, text=True, errors="replace")
    if result.returncode:
        raise BuildError(f"zig {arguments[0]} failed:\n{result.stderr.strip()}")


def assemble(source: Path, target: Target) -> None:
    """Makes the object file beside an assembly file. `zig cc` would also keep a copy of it in zig's cache."""
    zig("clang", "-target", target.triple.split(".")[0], "-c", source.name, folder=source.parent)
