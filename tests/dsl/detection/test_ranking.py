import numpy as np
import pytest
from support import network, normal, run

import netkiln as nk


def compiled_top_k(array, cases, **options):
    net, inputs = network(lambda x: [y for k, axis, most in cases for y in nk.top_k(x, k, axis, largest=most)], array)
    outputs = list(run(net, inputs, **options).values())
    return zip(cases, outputs[::2], outputs[1::2], strict=True)


@pytest.mark.parametrize(
    ("shape", "cases", "target"),
    [
        ((3, 17, 130), [(1, 0, True), (17, 1, False), (5, -1, True)], "host"),
        ((20011,), [(20011, 0, True), (300, 0, False)], "host"),
        ((3, 150), [(7, 1, True)], "opencl"),
    ],
)
def test_matches_onnxruntime_with_ties(onnxruntime_node, shape, cases, target):
    array = np.round(normal(*shape) * 4)
    for (k, axis, largest), values, indices in compiled_top_k(array, cases, target=target):
        expected = onnxruntime_node("TopK", [array, [k]], outputs=2, axis=axis, largest=largest)
        np.testing.assert_array_equal(values, expected[0], strict=True)
        np.testing.assert_array_equal(indices, expected[1], strict=True)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "uint32", "int64", "uint64"])
def test_integers_over_their_whole_range(dtype):
    limits = np.iinfo(dtype)
    spread = np.random.default_rng(0).integers(limits.min, limits.max, 20, dtype)
    array = np.concatenate([spread, spread ^ 1, np.array([limits.min, limits.max, 0] * 2, dtype)])
    ((_, _, indices),) = compiled_top_k(array, [(len(array), 0, False)])
    np.testing.assert_array_equal(indices, np.argsort(array, kind="stable"))


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_nan_is_largest_and_zeros_tie(dtype):
    array = np.array([0.0, -np.nan, np.inf, -0.0, 1, -np.inf, np.nan, 0.0, -1, 1 + np.finfo(dtype).eps], dtype)
    (_, values, descending), (_, _, ascending) = compiled_top_k(array, [(10, 0, True), (10, 0, False)])
    assert descending.tolist() == [1, 6, 2, 9, 4, 0, 3, 7, 8, 5]
    np.testing.assert_array_equal(values, array[descending])
    np.testing.assert_array_equal(ascending, np.argsort(array, kind="stable"))


@pytest.mark.parametrize("k", [0, 6, 1.5])
def test_k_must_fit(k):
    with pytest.raises(nk.ShapeError, match="k must be an integer from 1 to 5"):
        nk.top_k(nk.Network("k").input("x", (2, 5)), k)
