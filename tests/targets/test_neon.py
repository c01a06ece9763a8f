"""The quality of NEON code, which an emulator cannot time."""

import runpy
from pathlib import Path

import pytest
from support import need_program, network, normal, thorough

import netkiln as nk

TOOL = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/inner_loops.py"))


@pytest.mark.parametrize("is_simulated", [False, pytest.param(True, marks=thorough)])
@pytest.mark.parametrize(
    ("kind", "image", "weights"),
    [
        ("1x1", (384, 14, 14), (96, 384, 1, 1)),
        ("Winograd", (128, 28, 28), (128, 128, 3, 3)),
        ("depthwise", (192, 28, 28), (192, 1, 3, 3)),
    ],
)
def test_sums_stay_in_registers_and_near_the_peak(kind, image, weights, is_simulated):
    def layers(x):
        x = nk.max_pool(nk.transpose(x, (0, 3, 1, 2)), 2)  # channels are innermost, as within a network
        y = nk.conv(x, normal(*weights), padding=weights[-1] // 2, groups=image[0] // weights[1], name="conv")
        return nk.global_average_pool(y), nk.global_max_pool(x)

    found = nk.inspect(network(layers, normal(1, 2 * image[1], 2 * image[2], image[0]))[0], "arm64-linux")
    assert TOOL["kind"](found.group("conv")) == kind
    assembly = found.assembly("conv")
    loops = list(TOOL["inner_loops"](assembly))
    assert loops and not any(loop.spills for loop in loops)
    assert kind == "depthwise" or ".s[" in assembly  # multiply-adds by lane
    if is_simulated and kind != "depthwise":
        need_program(TOOL["MCA"])
        assert min(loop.share_of_peak() for loop in loops) >= 0.85
