"""precision="float16": what it stores in half precision, how far that moves a result, and who may ask for it."""

import numpy as np
import pytest
import reference
from support import assert_matches, need_program, network, normal, run

import netkiln as nk

STEM, WIDE, TAPS = normal(16, 3, 3, 3) / 5, normal(16, 16, 3, 3) / 12, normal(32, 1, 3, 3) / 3
HEAD, IMAGE = normal(64, 32), normal(1, 3, 12, 12)


def layers(x):
    x = nk.conv(x, STEM, padding=1, activation="relu")
    y = nk.depthwise_conv(nk.concat([nk.conv(x, WIDE, padding=1) + x, x]), TAPS)
    return nk.dense(nk.global_average_pool(y), HEAD)


@pytest.mark.parametrize("target", ["metal-emulated", "arm64-linux"])
def test_the_error_is_that_of_rounding_to_half_precision(target, capfd):
    if target == "arm64-linux":
        need_program("qemu-aarch64")
    x = np.maximum(reference.conv(IMAGE, STEM, pads=1), 0)
    y = reference.conv(np.concatenate([reference.conv(x, WIDE, pads=1) + x, x], 1), TAPS, groups=32)
    expected = y.mean((2, 3)) @ HEAD.T
    actual = run(*network(layers, IMAGE), target=target, precision="float16")["y0"]
    assert actual.dtype == np.float32 and capfd.readouterr() == ("", "")
    assert 1e-5 < abs(actual - expected).max() / abs(expected).max() < 2 * np.finfo("float16").eps


def test_weights_take_half_the_room(tmp_path):
    net, _ = network(lambda x: nk.dense(x, normal(256, 256)), normal(1, 256))
    builds = (nk.compile(net, "metal-emulated", tmp_path / name, precision=name) for name in ("float32", "float16"))
    whole, half = (nk.load(build).manifest.weight_bytes for build in builds)
    assert whole - half == 256 * 256 * 2


def test_sums_results_and_extreme_weights_keep_float32():
    x, scales = np.full((1, 4096), 300, "float32"), (1, 1e6, 1e-9)
    net, inputs = network(lambda x: [nk.dense(x, np.full((4, 4096), scale, "float32")) for scale in scales], x)
    for actual, scale in zip(
        run(net, inputs, target="metal-emulated", precision="float16").values(), scales, strict=True
    ):
        np.testing.assert_allclose(actual, 300 * 4096 * scale, rtol=1e-5)


@pytest.mark.parametrize(("precision", "message"), [("float16", "x86-64-avx2 is neither"), ("half", "'half'")])
def test_refusals(precision, message):
    with pytest.raises(nk.NetkilnError, match=message):
        nk.compile(network(layers, IMAGE)[0], "x86-64-avx2", precision=precision)


def test_a_float16_network_is_rounded_only_where_it_asks():
    image, weights = IMAGE.astype("float16"), STEM.astype("float16")

    def halves(x):
        y = nk.conv(x, weights)
        offset = y + 1000
        return [
            nk.cast(offset - 1000, "float32"),
            y,
            nk.cast(nk.cast(nk.cast(y, "float32"), "float16"), "float32"),
            nk.greater(y, 0),
        ]

    exact, half, rounded, signs = run(*network(halves, image)).values()
    expected = reference.conv(np.float64(image), np.float64(weights))
    assert_matches(exact, expected)
    assert half.dtype == np.float16 and np.allclose(half, expected, rtol=1e-3, atol=1e-5)
    assert (rounded == half).all() and (signs == (half > 0)).all()
