"""Layers in plain NumPy, as oracles. `pads` is a (before, after) pair for each spatial axis."""

from functools import partial

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view


def windows(x, kernel, stride, dilation, pads, fill):
    """(batch, channels, *positions, *taps)."""
    rank = len(kernel)
    stride, dilation = (np.broadcast_to(values, rank) for values in (stride, dilation))
    padded = np.pad(x, [(0, 0), (0, 0), *np.broadcast_to(pads, (rank, 2))], constant_values=fill)
    reach = [(taps - 1) * step + 1 for taps, step in zip(kernel, dilation, strict=True)]
    view = sliding_window_view(padded, reach, axis=tuple(range(2, x.ndim)))
    return view[:, :, *(slice(None, None, step) for step in (*stride, *dilation))]


def conv(x, weights, bias=None, stride=1, pads=0, dilation=1, groups=1):
    rank = x.ndim - 2
    patches = np.split(windows(x, weights.shape[2:], stride, dilation, pads, 0), groups, axis=1)
    axes = ([1, *range(-rank, 0)], range(1, rank + 2))
    parts = [
        np.tensordot(p, w.astype("float64"), axes) for p, w in zip(patches, np.split(weights, groups), strict=True)
    ]
    return np.moveaxis(np.concatenate(parts, axis=-1) + (0 if bias is None else bias), -1, 1)


def max_pool(x, kernel, stride, pads=0, dilation=1):
    return windows(x, kernel, stride, dilation, pads, -np.inf).max(axis=tuple(range(-len(kernel), 0)))


def average_pool(x, kernel, stride, pads=0, dilation=1, count_padding=False):
    patches = windows(x, kernel, stride, dilation, pads, 0 if count_padding else np.nan)
    return np.nanmean(patches, axis=tuple(range(-len(kernel), 0)))


def linear_resize(x, size):
    """With half-pixel centres."""
    for axis, count in enumerate(size, start=2):
        extent = x.shape[axis]
        centres = (np.arange(count) + 0.5) * extent / count - 0.5
        x = np.apply_along_axis(partial(np.interp, centres, np.arange(extent)), axis, x)
    return x


def softmax(x, axis=-1):
    powers = np.exp(x - x.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


def sigmoid(x):
    return 0.5 + 0.5 * np.tanh(x / 2)


def differences(function, arrays, dy=1, step=1e-6):
    """The gradient of sum(function(*arrays) * dy) with respect to each array."""
    arrays = [array.astype("float64") for array in arrays]
    for array in arrays:
        gradient = np.empty_like(array)
        for at in np.ndindex(array.shape):
            ends, middle = [], array[at]
            for array[at] in (middle - step, middle + step):
                ends.append((function(*arrays) * dy).sum())
            array[at], gradient[at] = middle, (ends[1] - ends[0]) / (2 * step)
        yield gradient
