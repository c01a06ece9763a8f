"""Quantities as people read them."""

from collections.abc import Sequence


def milliseconds(seconds: float) -> str:
    return f"{seconds * 1e3:.{4 if seconds < 1e-4 else 3 if seconds < 1e-2 else 1}f}"


def count(value: float, unit: str = "") -> str:
    """Three digits and a decimal prefix: 3.63 GFLOP, 46.7 MB."""
    for prefix in ("", "k", "M", "G", "T"):
        if value < 999.5 or prefix == "T":
            break
        value /= 1000
    return f"{value:.3g} {prefix}{unit}".rstrip()


def shape(extents: Sequence[int]) -> str:
    return "x".join(map(str, extents)) or "scalar"
