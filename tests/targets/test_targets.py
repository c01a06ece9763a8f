"""The same layer definitions, on other machines."""

import os
import struct
import subprocess
from ctypes.util import find_library

import numpy as np
import pytest
from small_network import IMAGE, assert_right, expected, small_network
from support import assert_matches, missing, models, network, normal, run, thorough

import netkiln as nk
from netkiln.targets.catalog import find_target, levels_for
from netkiln.targets.manifest import read_manifest
from netkiln.targets.platforms import PLATFORMS
from netkiln.targets.runners.places import EMULATORS
from netkiln.targets.toolchain import cc

OLDER_X86 = [("x86-64", "qemu:Nehalem"), ("x86-64", "qemu:Haswell")]
FOREIGN = [("arm64-linux", None), ("armv7-linux", None), ("wasm", None)]


@pytest.mark.parametrize(
    "target", ["x86-64", "arm64-linux", "armv7-linux", "wasm", pytest.param("x86-64-windows", marks=thorough)]
)
def test_small_network(built, need_emulator, target):
    need_emulator(target)
    model = nk.load(built(target), threads=2)
    model.run({"x0": IMAGE * np.nan})
    assert_right(model)
    assert len(model.time_steps({"x0": IMAGE})) == len(model.manifest.steps)


@pytest.mark.parametrize("target", ["arm64-linux", "wasm", "opencl"])
def test_kept_layers_are_readable(built, need_emulator, target):
    need_emulator(target)
    if target == "opencl" and not find_library("OpenCL"):
        missing("an OpenCL driver")
    model = nk.load(built(target, memory="keep"))
    assert_right(model)
    assert_matches(model.tensor("stem"), expected()["stem"])


@pytest.mark.parametrize(
    ("cpu", "level"),
    [("Nehalem", "sse41"), ("SandyBridge", "sse41"), ("Haswell", "avx2"), ("Haswell,-xsave", "sse41")],
)
def test_x86_64_runs_the_best_level_that_the_cpu_and_system_support(built, need_emulator, cpu, level):
    need_emulator("x86-64", cpu)
    model = nk.load(built("x86-64"), threads=2, on=f"qemu:{cpu}")
    assert (model.level, model.is_emulated) == (f"x86-64-{level}", True)
    assert_right(model)


@pytest.mark.parametrize(
    ("target", "cpu"),
    [
        ("x86-64", "core2duo"),
        ("x86-64-avx2", "Nehalem"),
        ("x86-64-avx512", "Haswell"),
        ("arm64-linux+dotprod", "cortex-a53"),
    ],
)
def test_a_cpu_without_the_instructions_gets_an_error(tmp_path, need_emulator, target, cpu):
    need_emulator(target, cpu)
    nk.compile(network(nk.relu, normal(64))[0], target, tmp_path)
    with pytest.raises(nk.RunError, match="lacks instructions"):
        nk.load(tmp_path, on=f"qemu:{cpu}")


def test_features_are_assumed_when_named(tmp_path, need_emulator):
    need_emulator("arm64-linux", "neoverse-n1")
    net, inputs = network(nk.relu, normal(64))
    model = nk.load(nk.compile(net, "arm64-linux+dotprod+fp16", tmp_path), on="qemu:neoverse-n1")
    np.testing.assert_array_equal(model(inputs["x0"]), np.maximum(inputs["x0"], 0))


def test_a_level_with_a_feature_is_added_only_for_weights_that_gain():
    def names(target, *weight_types):
        return [level.name for level in levels_for(find_target(target), set(weight_types))]

    assert names("arm64-linux", "float32") == ["arm64-linux"]
    assert names("arm64-linux", "float16") == ["arm64-linux+fp16", "arm64-linux"]
    assert names("arm64-linux", "int8") == ["arm64-linux+dotprod", "arm64-linux"]
    assert names("arm64-linux+dotprod", "int8") == ["arm64-linux+dotprod"]
    assert names("x86-64", "int8") == ["x86-64-avx512+vnni", "x86-64-avx512", "x86-64-avx2", "x86-64-sse41"]


def test_levels_share_their_weights(built):
    assert read_manifest(built("x86-64")).weight_bytes < 1.4 * read_manifest(built("x86-64-avx512")).weight_bytes


@pytest.mark.parametrize(
    ("target", "message"),
    [("z80", "arm64-linux"), ("arm64-linux+vnni", r"only \+dotprod, \+fp16"), ("wasm+fp16", "no features")],
)
def test_an_unknown_target_or_feature_lists_the_known_ones(target, message):
    with pytest.raises(nk.BuildError, match=message):
        nk.compile(small_network(), target)


def test_the_android_library_runs_when_linked_into_a_linux_program(built, need_emulator):
    """Android's C library is not at hand, but the few calls that the glue makes are the same in glibc."""
    need_emulator("arm64-linux")
    (folder := built("arm64-android")).joinpath("main.c").write_text("""
        #include <stdio.h>
        #include "test.h"
        int main(void) {
            static float in[TEST_X0_COUNT], logits[TEST_Y0_COUNT], scores[TEST_Y1_COUNT];
            test_t *net;
            return !fread(in, sizeof in, 1, stdin) || test_create(&net, 2) || test_run(net, in, logits, scores)
                || !fwrite(logits, sizeof logits, 1, stdout);
        }""")
    cc(PLATFORMS["aarch64-linux"], "main.c", "libtest.a", "-o", "main", folder=folder)
    qemu = EMULATORS["aarch64-linux"]
    logits = subprocess.check_output([qemu.program, "-L", qemu.root, folder / "main"], input=IMAGE.tobytes())
    assert_matches(np.frombuffer(logits, "float32")[None], expected()["y0"])
    with pytest.raises(nk.RunError, match="static library"):
        nk.load(folder)


def apple_platforms(data):
    """The platform of each arm64 Mach-O file within `data`, from its LC_BUILD_VERSION."""
    for image in data.split(struct.pack("<2I", 0xFEEDFACF, 0x0100000C))[1:]:
        position, found = 24, None
        for _ in range(struct.unpack_from("<I", image, 8)[0]):
            command, size, value = struct.unpack_from("<3I", image, position)
            position, found = position + size, value if command == 0x32 else found
        yield found


@pytest.mark.parametrize(
    ("target", "file", "platform"), [("arm64-macos", "libtest.dylib", 1), ("arm64-ios", "libtest.a", 2)]
)
def test_apple_builds_are_marked_for_their_system(built, target, file, platform):
    assert set(apple_platforms((built(target) / file).read_bytes())) == {platform}


def test_building_for_another_platform_removes_the_old_library(tmp_path):
    net, _ = network(nk.relu, normal(64))
    for target in ("x86-64-avx2", "arm64-android"):
        nk.compile(net, target, tmp_path)
    assert {path.name for path in tmp_path.glob("lib*")} == {"libtest.a"}


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_gets_an_emulator_of_its_own(built, need_emulator):
    need_emulator("armv7-linux")
    model = nk.load(built("armv7-linux"))
    if (child := os.fork()) == 0:
        os._exit(int(np.abs(model.run({"x0": IMAGE})["y0"] - expected()["y0"]).max() > 1e-4))
    assert_right(model, IMAGE * 2)
    assert os.waitpid(child, 0)[1] == 0
    assert_right(model)


def test_emulated_times_are_labelled_and_never_tuned_on(built, need_emulator):
    need_emulator("armv7-linux")
    result = nk.bench(built("armv7-linux"), seconds=0.05, layers=True)
    assert result.is_emulated and "emulated by qemu-arm" in result.cpu
    assert "emulated by qemu-arm" in nk.html_report(result)
    with pytest.raises(nk.NetkilnError, match="cannot tune for armv7-linux"):
        nk.tune(small_network(), target="armv7-linux")


@pytest.mark.parametrize(("target", "on"), [*FOREIGN, ("x86-64", None), *OLDER_X86])
@pytest.mark.parametrize(
    "file",
    [
        "tflite_tiny_vww/vww_96_float.tflite",
        pytest.param("caffe_wechat_qr_detect/detect.prototxt", marks=thorough),
        pytest.param("onnx_ultraface_rfb/version-RFB-320.onnx", marks=thorough),
        pytest.param("ncnn_squeezenet/squeezenet_v1.1.param", marks=thorough),
        pytest.param("tflite_blazeface/face_detection_short_range.tflite", marks=thorough),
    ],
)
def test_real_models_match_their_engines(need_emulator, file, target, on):
    need_emulator(target, on)

    def photo(ports):
        path = models() / "inputs_photos" / ("qr_on_coffee.png" if "qr" in file else "astronaut.png")
        return {port.name: nk.read_photo(path, port.shape, scale=1 if "squeeze" in file else 1 / 255) for port in ports}

    result = nk.verify(models() / file, target, on=on, inputs=photo)
    assert result, result


@pytest.mark.parametrize("target", ["arm64-linux", "armv7-linux", "wasm"])
def test_detection_leaves_out_only_the_background(need_emulator, target):
    need_emulator(target)
    corners = np.arange(1024, dtype="float32")[None, :, None] + np.float32([0, 0, 0.5, 0.5])  # no two overlap
    scores = np.random.default_rng(0).random((1, 1024, 2), "float32")
    (rows,) = run(*network(lambda b, s: nk.detect(b, s, top_k=5, background=0), corners, scores), target=target)["y0"]
    np.testing.assert_array_equal(rows[:, 1], np.sort(scores[0, :, 1])[:-6:-1])
