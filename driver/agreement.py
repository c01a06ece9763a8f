"""How far one engine's results are from another's."""

import math
from collections.abc import Collection, Mapping

import numpy as np

from netkiln.dsl.detection.detections import Detections
from netkiln.dsl.detection.indices import ListKept
from netkiln.dsl.layers.views import View
from netkiln.dsl.network import Network
from netkiln.dsl.quantization import is_quantized
from netkiln.dsl.tensor import Tensor
from netkiln.targets.runners import Array

#: A float32 result is right within this distance.
TOLERANCE = 1e-4
#: Another engine gets more, so that mere rounding never takes a fast one out of a comparison.
PEER_TOLERANCE = 10 * TOLERANCE
#: Each quantised layer is within a step of its engine's, but a tie that rounds the other way grows in the layers
#: after it. LiteRT's own two sets of kernels end this far apart.
QUANTIZED_TOLERANCE = 0.15
#: Engines round to float16 after different layers.
FLOAT16_TOLERANCE = 0.01
_LEAST_MAGNITUDE = 0.01
#: Saturated scores tie, and engines then keep different boxes around the same object.
_SATURATED, _SAME_OBJECT = 0.999, 0.5


def tolerance_for(net: Network) -> float:
    if is_quantized(net):
        return QUANTIZED_TOLERANCE
    return FLOAT16_TOLERANCE if any(tensor.dtype == np.float16 for tensor in net.layers()) else TOLERANCE


def distance(actual: Array, expected: Array) -> float:
    """The largest difference, over the largest expected magnitude. For bytes it is over 255.

    Other integers and non-finite values must be equal.
    """
    actual, expected = actual.squeeze(), expected.squeeze()
    if actual.shape != expected.shape:
        return math.inf
    if actual.dtype in (np.int8, np.uint8):
        return float(np.abs(actual.astype(np.float64) - expected).max(initial=0) / 255)
    exact = ~(np.isfinite(actual) & np.isfinite(expected)) | (actual.dtype.kind != "f")
    if not np.array_equal(actual[exact], expected[exact], equal_nan=True):
        return math.inf
    ours, theirs = actual[~exact].astype(np.float64), expected[~exact].astype(np.float64)
    return float(np.abs(ours - theirs).max(initial=0) / np.abs(theirs).max(initial=_LEAST_MAGNITUDE))


def detection_distance(actual: Array, expected: Array) -> float:
    """The distance from the detection that fits worst to its counterpart, in whatever order engines list them."""
    if actual.dtype.kind == "i":  # the indices that NonMaxSuppression keeps, which netkiln pads with -1
        return distance(actual[actual[:, 0] >= 0], expected[expected[:, 0] >= 0])
    ours, theirs = _detections(actual), _detections(expected)
    if len(ours) != len(theirs) or not len(ours):
        return 0.0 if len(ours) == len(theirs) else math.inf
    one, other = ours[:, None], theirs[None]
    boxes = np.abs(one - other)[..., 3:].max(-1) / max(np.abs(theirs[:, 3:]).max(), 1)
    is_tie = (other[..., 2] > _SATURATED) & (_overlap(one[..., 3:], other[..., 3:]) > _SAME_OBJECT)
    gaps = np.maximum(np.abs(one - other)[..., 2], np.where(is_tie, 0, boxes))
    gaps[(one != other)[..., :2].any(-1) | np.isnan(gaps)] = math.inf
    return float(max(gaps.min(0).max(), gaps.min(1).max()))


def _detections(table: Array) -> Array:
    """Rows of image, label, score and corners, from tables with or without the first column, less the unused rows."""
    if not table.size:
        return np.empty((0, 7))
    if table.shape[-1] == 6:
        table = table.reshape(-1, *np.atleast_2d(table).shape[-2:])
        table = np.concatenate([np.indices(table.shape[:2])[0, ..., None], table], -1)
    rows = table.reshape(-1, 7).astype(np.float64)
    used: Array = rows[(rows[:, 1] >= 0) & rows[:, 2:].any(-1)]
    return used


def _overlap(one: Array, other: Array) -> Array:
    def area(low: Array, high: Array) -> Array:
        product: Array = np.maximum(high - low, 0).prod(-1)
        return product

    common = area(np.maximum(one[..., :2], other[..., :2]), np.minimum(one[..., 2:], other[..., 2:]))
    union = area(one[..., :2], one[..., 2:]) + area(other[..., :2], other[..., 2:]) - common
    ratio: Array = common / np.maximum(union, np.finfo(np.float32).tiny)
    return ratio


def selects_boxes(tensor: Tensor) -> bool:
    """Whether `tensor` is a table of detections."""
    return isinstance(tensor.layer, Detections | ListKept) or (
        isinstance(tensor.layer, View) and tensor.shape[-1:] == (6,) and selects_boxes(tensor.inputs[0])
    )


def selections(net: Network) -> set[str]:
    """The outputs that are tables of detections."""
    return {name for name, tensor in net.outputs.items() if selects_boxes(tensor)}


def distances(
    actual: Mapping[str, Array], expected: Mapping[str, Array], detections: Collection[str] = ()
) -> dict[str, float]:
    """The distance of each tensor that both have, in the order of `actual`."""
    return {
        name: (detection_distance if name in detections else distance)(array, expected[name])
        for name, array in actual.items()
        if name in expected
    }
