"""The same layer definitions, on other machines."""

import platform
from ctypes.util import find_library

import numpy as np
import pytest
import reference
from support import assert_matches, missing, need_program, network, normal

import netkiln as nk

IMAGE = normal(2, 3, 20, 18)
STEM, WIDE, TAPS, HEAD = normal(24, 3, 3, 3) / 4, normal(24, 24, 3, 3) / 12, normal(24, 1, 3, 3) / 3, normal(10, 48)


def layers(x):
    x = nk.conv(x, STEM, padding=1, activation="relu", name="stem")
    y = nk.depthwise_conv(nk.conv(x, WIDE, padding=1, activation="silu"), TAPS, padding=1) + x
    logits = nk.dense(nk.global_average_pool(nk.max_pool(nk.concat([x, y]), 2)), HEAD)
    return logits, nk.softmax(logits)


def expected():
    x = np.maximum(reference.conv(IMAGE, STEM, pads=1), 0)
    y = reference.conv(x, WIDE, pads=1)
    y = reference.conv(y * reference.sigmoid(y), TAPS, pads=1, groups=24) + x
    logits = reference.max_pool(np.concatenate([x, y], 1), (2, 2), 2).mean((2, 3)) @ HEAD.T
    return x, logits, reference.softmax(logits)


@pytest.mark.parametrize("memory", ["pool", "keep"])
@pytest.mark.parametrize("target", ["arm64-linux", "opencl", "x86-64-sse41", "x86-64-avx2"])
def test_small_network(tmp_path, target, memory):
    if target == "arm64-linux" and platform.machine() != "aarch64":
        need_program("qemu-aarch64")
    if target.startswith("x86") and platform.machine() != "x86_64":
        need_program("qemu-x86_64")
    if target == "opencl" and not find_library("OpenCL"):
        missing("an OpenCL driver")
    net, inputs = network(layers, IMAGE)
    model = nk.load(nk.compile(net, target, tmp_path, memory=memory), threads=2)
    model.run({"x0": IMAGE * 2})
    stem, *outputs = expected()
    for actual, wanted in zip(model.run(inputs).values(), outputs, strict=True):
        assert_matches(actual, wanted)
    if memory == "keep":
        assert_matches(model.tensor("stem"), stem)


def test_an_unknown_target_lists_the_known_ones():
    with pytest.raises(nk.BuildError, match="arm64-linux"):
        nk.compile(network(nk.relu, IMAGE)[0], "z80")
