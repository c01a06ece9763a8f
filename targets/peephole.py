"""Amends LLVM's WebAssembly for the engines that will compile it again."""

import re

#: Nothing lies this low in memory, since the stack starts at the bottom and is far larger. So no base is negative.
_LARGEST_OFFSET = 256 * 1024
_ADDED_THEN_LOADED = re.compile(r"\ti32\.const\t(\d+)\n\ti32\.add \s*\n(\tv128\.load\w*\s+)0\b")


def for_wasm_engines(assembly: str, is_strict: bool) -> str:
    """Constant offsets move into loads. Unless NaN matters, `min` and `max` become the forms that x86 has."""

    def folded(match: re.Match[str]) -> str:
        return f"{match[2]}{match[1]}" if int(match[1]) <= _LARGEST_OFFSET else match[0]

    assembly = _ADDED_THEN_LOADED.sub(folded, assembly)
    return assembly if is_strict else re.sub(r"\tf32x4\.(min|max)\b", r"\tf32x4.p\1", assembly)
