"""Quantised layers are right to the rounding, and the same to the bit wherever and however they run."""

import json
import re
from ctypes.util import find_library
from functools import cache

import halide as hl
import numpy as np
import pytest
import reference
from integer_layers import Cases, blocks, layers
from support import missing, need_program, network, run, thorough

import netkiln as nk
from netkiln.schedules.legality import allows_winograd
from netkiln.schedules.plan import plan_network
from netkiln.targets.catalog import find_target
from netkiln.targets.platforms import this_machine
from netkiln.targets.runners.places import EMULATORS

BLOCKS = blocks()
QUICK = ["x86-64-avx2", "arm64-linux+dotprod"]
OTHERS = ["x86-64-sse41", "x86-64-avx512", "arm64-linux", "armv7-linux", "wasm", "opencl"]


@cache
def on_host(cases):
    return run(cases.net, cases.inputs, threads=1)


def assert_same_as_on_host(cases, target="host", **options):
    found = find_target(target)
    emulator = EMULATORS.get(found.machine) if found.machine != this_machine() else None
    if emulator and not emulator.is_installed(found.machine):
        missing(emulator.packages)
    if target == "opencl" and not find_library("OpenCL"):
        missing("an OpenCL driver")
    if "avx512" in found.cpu.features and "avx512" not in find_target("host").cpu.features:
        pytest.skip("needs a CPU with AVX-512")
    for name, array in run(cases.net, cases.inputs, threads=3, target=target, **options).items():
        np.testing.assert_array_equal(array, on_host(cases)[name], err_msg=name)


def test_every_layer_rounds_its_exact_result():
    layers().check(on_host(layers()))


@pytest.mark.parametrize("target", [*QUICK, *(pytest.param(name, marks=thorough) for name in OTHERS)])
def test_layers_are_the_same_on_every_target(target):
    assert_same_as_on_host(layers(), target)


@pytest.mark.parametrize("target", QUICK + OTHERS)
def test_fused_blocks_are_the_same_on_every_target(target):
    assert len(np.unique(on_host(BLOCKS)["block"])) > 100
    assert_same_as_on_host(BLOCKS, target)


@pytest.mark.parametrize(
    ("target", "cpus"), [("x86-64", ["Haswell", "Nehalem"]), ("arm64-linux", ["neoverse-n1", "cortex-a53"])]
)
def test_every_level_of_one_library_reads_weights_in_its_own_order(tmp_path, target, cpus):
    """Dot products of four terms, of two and of one each want their own."""
    need_program(EMULATORS[find_target(target).machine].program)
    cases = Cases()
    cases.conv("pointwise", cases.input((1, 128, 6, 6), 0), (128, 128, 1, 1))
    cases.conv("window", cases.input((1, 64, 12, 14), -128), (32, 64, 3, 3), padding=1)
    nk.compile(cases.net, target, tmp_path)
    models = [nk.load(tmp_path, on=f"qemu:{cpu}") for cpu in cpus]
    assert len({model.level for model in models}) == len(cpus)
    for model in models:
        cases.check(model.run(cases.inputs))


@pytest.mark.parametrize("options", [{}, {"schedule": "naive"}, {"memory": "keep"}], ids=str)
def test_fused_blocks_are_the_same_under_every_schedule(options):
    assert_same_as_on_host(BLOCKS, **options)


@thorough
@pytest.mark.parametrize("options", [{"schedule": "naive"}, {"memory": "keep"}], ids=str)
def test_layers_are_the_same_under_every_schedule(options):
    assert_same_as_on_host(layers(), **options)


@pytest.mark.parametrize(
    ("target", "instruction"),
    [
        ("x86-64-avx512+vnni", "vpdpbusd"),
        ("x86-64-avx2", "vpmaddwd"),
        ("x86-64-sse41", "pmaddwd"),
        ("arm64-linux+dotprod", "sdot"),
        ("arm64-linux", "smlal"),
        ("wasm", "i32x4.dot_i16x8_s"),
    ],
)
def test_products_use_the_dot_product_instruction(target, instruction, tmp_path):
    plan = plan_network(BLOCKS.net, find_target(target))
    group = next(group for group in plan.groups if any(stage.spec.shape[1] == 48 for stage in group.stages))
    files = {hl.OutputFileType.assembly: tmp_path / "kernel.s", hl.OutputFileType.stmt: tmp_path / "kernel.stmt"}
    group.kernel(plan.target).lower("kernel").compile({kind: str(path) for kind, path in files.items()})
    assembly, statement = (path.read_text() for path in files.values())
    assert assembly.count(instruction) >= 4
    assert not re.search("pmaddubsw|vpdpbusds", assembly)  # these saturate
    assert "shuffle(ramp" not in statement  # this would gather the weights one by one


@pytest.mark.parametrize(
    "target", ["host", *(pytest.param(name, marks=thorough) for name in [*QUICK, "arm64-linux", "wasm"])]
)
def test_winograd_is_exact_though_its_sums_wrap_round(target, tmp_path):
    """Stripes of 0 and 255 under equal weights give transformed values large enough for that."""
    cases, sizes = Cases(), [(4, 4), (2, 2), (4, 2)]
    x, _ = cases.input((1, 96, 11, 12), 0, "uint8", scale=1)
    cases.inputs["x0"][:, :, :5] = 255 * (np.indices((5, 12)).sum(0) // 2 % 2)
    weights = cases.integers((16, 96, 3, 3))
    weights[:2] = np.int8([127, -128]).reshape(2, 1, 1, 1)
    patterns = []
    for number, (height, width) in enumerate(sizes):
        real = nk.dequantize_linear(cases.net.constant(weights.copy()), 1)
        cases.net.output(f"y{number}", nk.conv(x, real, padding=1 + number % 2, name=f"conv{number}"))
        changes = {"chain": False, "winograd": {"height": height, "width": width}}
        patterns.append({"match": {"name": f"conv{number}"}, "set": changes})
    (schedule := tmp_path / "schedule.json").write_text(json.dumps({"format_version": 1, "patterns": patterns}))
    for number, actual in enumerate(run(cases.net, cases.inputs, target=target, schedule=schedule).values()):
        exact = reference.conv(cases.inputs["x0"].astype(float), weights.astype(float), pads=1 + number % 2)
        np.testing.assert_array_equal(actual, exact.astype("float32"))


def test_winograd_is_not_offered_where_it_would_overflow():
    cases = Cases()
    x, _ = cases.input((1, 128, 28, 28), 0, "uint8")
    weights = nk.dequantize_linear(cases.net.constant(np.full((128, 128, 3, 3), 127, "int8")), 1)
    cases.net.output("y", nk.conv(x, weights, padding=1))
    plan = plan_network(cases.net, find_target("x86-64-avx2"))
    assert not any(allows_winograd(stage.spec) for group in plan.groups for stage in group.stages)


def test_conversions_fuse_and_only_bytes_are_stored():
    plan = plan_network(BLOCKS.net.copy({"block": BLOCKS.net["block"]}), find_target("x86-64-avx512+vnni"))
    anchors = [stage.spec.anchor.kind for group in plan.groups for stage in group.stages]
    assert anchors == ["pad", "conv", "conv", "conv", "conv", "max_pool"]
    assert {group.stages[-1].result.dtype.itemsize for group in plan.groups} == {1}


def test_ties_and_limits():
    x = np.float32([-1e30, -2.5, -1.5, -0.5, 0.5, 1.5, 2.5, 2.4999, 300, np.inf])

    def rounded(x):
        return [nk.quantize_linear(x, 1, 3, ties=ties) for ties in ("even", "away")]

    even, away = run(*network(rounded, x)).values()
    assert even.tolist() == [-128, 1, 1, 3, 3, 5, 5, 5, 127, 127]
    assert away.tolist() == [-128, 0, 1, 2, 4, 5, 6, 5, 127, 127]


def test_sums_past_int32_and_empty_channels_are_right():
    cases, count = Cases(), 70_000
    x, _ = cases.input((1, count), -128, scale=1)
    cases.inputs["x0"][:] = 127
    weights = cases.net.constant(np.int8([127, -128, 0, 1])[:, None].repeat(count, 1))
    cases.net.output("y", nk.dense(x, nk.dequantize_linear(weights, [1, 1, 0, 1], axis=0), np.float32([0, 0, 7, 0])))
    exact = np.array([[127 * 255 * count, -128 * 255 * count, 7, 255 * count]])
    assert exact.max() > 2**31
    np.testing.assert_array_equal(run(cases.net, cases.inputs)["y"], exact.astype("float32"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        *(({"scale": scale}, "positive and finite") for scale in (0, -1, np.nan, np.inf, 1e-50, [1, 0, 1])),
        ({"scale": 1, "zero": 128}, "zero point"),
        ({"scale": [1, 2]}, "does not fit axis 1"),
        ({"scale": [1, 2, 3], "group": 2}, "groups of 2"),
    ],
)
def test_bad_scales_are_refused(arguments, message):
    net = nk.Network("bad")
    for function, dtype in ((nk.quantize_linear, "float32"), (nk.dequantize_linear, "int8")):
        with pytest.raises(nk.ShapeError, match=message):
            function(net.input(dtype, (1, 3, 4), dtype), **arguments)
