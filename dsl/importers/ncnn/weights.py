"""The .bin file: bare arrays, one after another in the order of the layers."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from netkiln.dsl.importers.checks import check_file, require
from netkiln.dsl.types import Array

_FLOAT32_TAGS = (0, 0x0002C056)
_FLOAT16_TAG = 0x01306B47
_INT8_TAG = 0x000D4B38


class Stored(NamedTuple):
    """An array that a layer keeps in the file. One with no elements is absent."""

    size: int
    #: Whether a tag before it tells its encoding. Without one it is float32.
    is_tagged: bool = False
    #: Whether it is weights that may be int8.
    has_scales: bool = False
    #: How many more elements it had in 2018, when a depthwise layer kept an input scale for each group.
    surplus_in_2018: int = 0


def tagged(size: int) -> Stored:
    return Stored(size, is_tagged=True)


class WeightFile:
    """Reads arrays in turn, as float32 or int8."""

    def __init__(self, path: Path) -> None:
        check_file(path)
        self.bytes = np.fromfile(path, np.uint8)
        self.position = 0

    @property
    def remaining(self) -> int:
        return self.bytes.size - self.position

    def read(self, stored: Stored) -> Array:
        tag = int(self._take("<u4", 1)[0]) if stored.is_tagged else 0
        if tag == _INT8_TAG:
            require(stored.has_scales, "its weights are int8, but it has no int8_scale_term")
            return self._take("i1", stored.size)
        if tag in _FLOAT32_TAGS:
            return self._take("<f4", stored.size)
        if tag == _FLOAT16_TAG:
            return self._take("<f2", stored.size).astype(np.float32)
        code_book = self._take("<f4", 256)
        return code_book[self._take("u1", stored.size)]

    def _take(self, dtype: str, count: int) -> Array:
        size = count * np.dtype(dtype).itemsize
        require(0 < size <= self.remaining, "the file ends before its weights, so it is truncated or of another model")
        start, self.position = self.position, self.position + size + -size % 4
        return self.bytes[start : start + size].view(dtype)
