"""Makes objects into the libraries that each platform expects."""

import sys
import threading
from collections.abc import Sequence
from pathlib import Path

from netkiln.targets.platforms import Platform
from netkiln.targets.toolchain import cc, zig

_WASM_STACK_BYTES = 1 << 20
_PATIENCE_SECONDS = 3


def archive(platform: Platform, prefix: str, objects: Sequence[str], folder: Path) -> list[str]:
    """Makes the static library, and returns its name. WebAssembly has none: peephole.py relies on how it is linked."""
    if platform.system == "wasm":
        return []
    form = "darwin" if platform.is_apple else "gnu"
    zig("ar", f"--format={form}", "rcsD", f"lib{prefix}.a", *objects, folder=folder)
    return [f"lib{prefix}.a"]


def link(platform: Platform, prefix: str, inputs: Sequence[str], exports: Sequence[str], folder: Path) -> list[str]:
    """Makes the library that a program loads, from objects and flags. Returns the names of the files made."""
    if not (library := platform.library.format(prefix)):
        return []
    made, listing = [library], ""
    match platform.system:
        case "linux":
            listing = f"{{ global: {'; '.join(exports)}; local: *; }};"
            flags = ["-shared", f"-Wl,--version-script=exports.def,-soname,{library},-z,defs,--gc-sections", "-lm"]
        case "macos":
            listing = "\n".join(f"_{name}" for name in exports)
            flags = ["-shared", f"-Wl,-install_name,@rpath/{library},-exported_symbols_list,exports.def,-dead_strip"]
        case "windows":
            listing = "\n".join(["EXPORTS", *exports])
            made.append(f"{prefix}.lib")
            flags = ["-shared", "exports.def", f"-Wl,--out-implib,{made[-1]}"]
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
    return made


def _explain_the_wait() -> None:
    if sys.stderr.isatty():
        print("Linking. The first build for a platform also compiles its C library.", file=sys.stderr)
