"""Makes objects into the libraries that each platform expects."""

import sys
import threading
from collections.abc import Sequence
from pathlib import Path

from netkiln.targets.platforms import Platform
from netkiln.targets.toolchain import cc, zig

_WASM_STACK_BYTES = 1 << 20
_PATIENCE_SECONDS = 3


def libraries(platform: Platform, prefix: str) -> list[str]:
    """The files that `link` and `archive` make. WebAssembly has no archive: peephole.py relies on how it is linked."""
    names = [platform.library.format(prefix), f"{prefix}.lib" if platform.system == "windows" else ""]
    return [*filter(None, names), *([] if platform.system == "wasm" else [f"lib{prefix}.a"])]


def archive(platform: Platform, prefix: str, objects: Sequence[str], folder: Path) -> None:
    """Makes the static library."""
    if (library := f"lib{prefix}.a") in libraries(platform, prefix):
        zig("ar", f"--format={'darwin' if platform.is_apple else 'gnu'}", "rcsD", library, *objects, folder=folder)


def link(platform: Platform, prefix: str, inputs: Sequence[str], exports: Sequence[str], folder: Path) -> None:
    """Makes the library that a program loads, from objects and flags."""
    if not (library := platform.library.format(prefix)):
        return
    listing = ""
    match platform.system:
        case "linux":
            listing = f"{{ global: {'; '.join(exports)}; local: *; }};"
            flags = ["-shared", f"-Wl,--version-script=exports.def,-soname,{library},-z,defs,--gc-sections", "-lm"]
        case "macos":
            listing = "\n".join(f"_{name}" for name in exports)
            flags = ["-shared", f"-Wl,-install_name,@rpath/{library},-exported_symbols_list,exports.def,-dead_strip"]
        case "windows":
            listing = "\n".join(["EXPORTS", *exports])
            flags = ["-shared", "exports.def", f"-Wl,--out-implib,{prefix}.lib"]
        case _:
            flags = ["-mexec-model=reactor", f"-Wl,-z,stack-size={_WASM_STACK_BYTES}"]
            flags += [f"-Wl,--export={name}" for name in (*exports, "malloc")]
    (folder / "exports.def").write_text(f"{listing}\n")
    notice = threading.Timer(_PATIENCE_SECONDS, _explain_the_wait)
    notice.start()
    try:
        cc(platform, "-s", *inputs, *flags, "-o", library, folder=folder)
    finally:
        notice.cancel()


def _explain_the_wait() -> None:
    if sys.stderr.isatty():
        print("Linking. The first build for a platform also compiles its C library.", file=sys.stderr)
