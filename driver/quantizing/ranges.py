"""The range of real numbers that each tensor's 256 levels should cover."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from netkiln.errors import RunError
from netkiln.targets.runners import Array

Method = Literal["minmax", "percentile", "kl"]

_BINS, _LEVELS = 2048, 256
#: A tensor with no larger value than this is as good as zero, and any scale serves it.
_NOTHING = 1e-30


@dataclass(frozen=True)
class Range:
    """It always holds 0, so that padding and ReLU are exact."""

    low: float
    high: float
    #: The tensor's mean over the samples.
    mean: Array

    @property
    def magnitude(self) -> float:
        return max(-self.low, self.high, _NOTHING)

    @property
    def scale(self) -> float:
        return float(np.float32((self.high - self.low) / (_LEVELS - 1))) if self.magnitude > _NOTHING else 1.0

    @property
    def zero(self) -> int:
        return round(-self.low / self.scale) - _LEVELS // 2


def measure(runs: Iterable[Sequence[Array]], names: Sequence[str], method: Method, percentile: float) -> list[Range]:
    """`runs` gives the values of the tensors `names` for each sample, and is gone over up to twice."""
    ranges = [Range(0, 0, np.zeros(()))] * len(names)
    for count, values in enumerate(runs, 1):
        for index, (seen, array) in enumerate(zip(ranges, values, strict=True)):
            if not np.isfinite([low := float(array.min()), high := float(array.max())]).all():
                raise RunError(f"{names[index]!r} is not finite on calibration sample {count - 1}, so it has no scale")
            ranges[index] = Range(min(seen.low, low), max(seen.high, high), seen.mean + (array - seen.mean) / count)
    if method == "minmax":
        return ranges
    histograms = np.zeros((len(ranges), _BINS))
    for values in runs:
        for histogram, whole, array in zip(histograms, ranges, values, strict=True):
            bins = abs(array[array != 0]) / whole.magnitude * _BINS  # zeros are exact at any scale
            histogram += np.bincount(np.minimum(bins.astype(np.int32), _BINS - 1), minlength=_BINS)
    return [_clipped(*pair, method, percentile) for pair in zip(ranges, histograms, strict=True)]


def _clipped(whole: Range, histogram: Array, method: Method, percentile: float) -> Range:
    if not histogram.any():
        return whole
    if method == "percentile":
        bins = int(np.searchsorted(np.cumsum(histogram), histogram.sum() * percentile / 100)) + 1
    else:
        levels = round(_LEVELS * whole.magnitude / (whole.high - whole.low))
        bins = min(range(_BINS, levels - 1, -8), key=lambda bins: _divergence(histogram, bins, levels))
    limit = whole.magnitude * bins / _BINS
    return replace(whole, low=max(whole.low, -limit), high=min(whole.high, limit))


def _divergence(histogram: Array, bins: int, levels: int) -> float:
    """Kullback-Leibler, between the values clipped to `bins` and what `levels` levels can say of those within them."""
    clipped, level = histogram[:bins].copy(), np.arange(bins) * levels // bins
    clipped[-1] += histogram[bins:].sum()
    is_used = clipped > 0
    shares = np.bincount(level, histogram[:bins]) / np.maximum(np.bincount(level, is_used), 1)
    # Both are over the whole count, so that clipping away most of the values is never free.
    actual, told = clipped[is_used] / histogram.sum(), np.maximum(shares[level][is_used], 1e-3) / histogram.sum()
    return float(np.sum(actual * np.log(actual / told)))
