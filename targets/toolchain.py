"""zig, which compiles the glue and links for every target."""

import os
import shutil
import subprocess
from pathlib import Path

import platformdirs
import ziglang

from netkiln.errors import BuildError
from netkiln.targets.description import Target
from netkiln.targets.platforms import Platform

_HOME = Path(ziglang.__file__).parent
_ZIG = shutil.which("zig", path=_HOME) or _HOME / "zig"
#: Where Clang spells a triple otherwise than zig, and the instructions that it must be told to accept.
_CLANG_TARGETS = {
    "arm-linux": ("armv7a-linux-gnueabihf", "-mfpu=neon"),
    "aarch64-android": ("aarch64-linux-android21",),
    "aarch64-macos": ("arm64-apple-macos12",),
    "aarch64-ios": ("arm64-apple-ios15",),
    "wasm32-wasm": ("wasm32-wasip1", "-msimd128"),
}


def cache_root() -> Path:
    return Path(os.environ.get("NETKILN_CACHE") or platformdirs.user_cache_dir("netkiln"))


def zig(*arguments: str | Path, folder: Path) -> None:
    """Runs one of zig's tools in `folder`."""
    result = subprocess.run([_ZIG, *arguments], cwd=folder, capture_output=True, text=True, errors="replace")
    if result.returncode:
        raise BuildError(f"zig {arguments[0]} failed:\n{result.stderr.strip()}")


def cc(platform: Platform, *arguments: str | Path, folder: Path) -> None:
    """Compiles or links with the platform's C library, for its oldest CPU."""
    zig("cc", "-target", platform.triple, "-mcpu=baseline", "-O2", "-g0", *arguments, folder=folder)


def clang(platform: Platform, *arguments: str | Path, folder: Path) -> None:
    """Compiles with no C library. Unlike `cc`, it keeps no copy of the result in zig's cache."""
    target = _CLANG_TARGETS.get(platform.name, (platform.triple.split(".")[0],))
    zig("clang", "-target", *target, "-nostdinc", "-isystem", _HOME / "lib" / "include", *arguments, folder=folder)


def assemble(source: Path, target: Target) -> None:
    """Makes the object file beside an assembly file."""
    extensions = [name for name in ("dotprod", "fp16") if name in target.cpu.features]
    flags = ["+".join(["-march=armv8.2-a", *extensions])] if extensions else []
    clang(target.platform, *flags, "-c", source.name, "-o", f"{source.stem}.o", folder=source.parent)
