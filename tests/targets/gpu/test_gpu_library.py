"""What a GPU's library offers beyond a CPU's, and the platforms that it is built for."""

import ctypes
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from gpus import need
from support import assert_matches, need_program, network, normal, run

import netkiln as nk
from netkiln.targets.gpu import shader
from netkiln.targets.gpu.devices import opencl_devices

WEIGHTS, ROWS = normal(12, 64), normal(5, 64)


def scores(x):
    return nk.dense(x, WEIGHTS, activation="relu")


def test_enqueue_on_the_callers_opencl_queue(tmp_path, monkeypatch):
    build = nk.compile(network(scores, ROWS)[0], need("opencl", monkeypatch), tmp_path)
    program, source = tmp_path / "enqueue", Path(__file__).with_name("enqueue.c")
    flags = ["-std=c99", "-Wall", "-Werror", f"-I{build}", build / "libtest.a", "-lOpenCL", "-lm", "-ldl", "-pthread"]
    subprocess.run([need_program("gcc"), source, *flags, "-o", program], check=True)
    result = subprocess.run([program], input=ROWS.tobytes(), capture_output=True, check=True)
    assert_matches(np.frombuffer(result.stdout, "float32").reshape(5, 12), np.maximum(ROWS @ WEIGHTS.T, 0))
    device, unordered, short, _ = result.stderr.decode().split("\n")
    assert device == opencl_devices()[0].name
    assert "must run in order" in unordered
    assert "needs 1280" in short


def test_a_schedule_can_keep_a_sequential_step_on_the_device(tmp_path, monkeypatch):
    (path := tmp_path / "all.json").write_text('{"format_version": 1, "patterns": [{"set": {"method": "gpu"}}]}')
    net, inputs = network(lambda x: nk.top_k(x, 2)[1], ROWS)
    assert all(group.schedule.gpu for group in nk.inspect(net, "cuda", schedule=path).plan.groups)
    found = run(net, inputs, target=need("opencl", monkeypatch), schedule=path)["y0"]
    assert_matches(found, np.argsort(-ROWS)[:, :2])


def test_several_sizes_and_batches(tmp_path):
    sizes = [network(lambda x: nk.dense(x, WEIGHTS, axis=-1), normal(1, rows, 64))[0] for rows in (2, 3)]
    model = nk.load(nk.compile(sizes, "metal-emulated", tmp_path, max_batch=4))
    for x in (normal(4, 3, 64), normal(1, 2, 64)):
        assert_matches(model(x), x @ WEIGHTS.T)


def test_a_run_with_a_step_on_the_cpu_is_not_enqueued(tmp_path):
    build = nk.compile(network(lambda x: nk.top_k(x, 2)[1], ROWS)[0], "metal-emulated", tmp_path)
    library, net = ctypes.CDLL(build / "libtest.so"), ctypes.c_void_p()
    library.test_status_text.restype = ctypes.c_char_p
    assert b"no Metal device number 1" in library.test_status_text(library.test_create_on_device(ctypes.byref(net), 1))
    assert library.test_create_on_device(ctypes.byref(net), 0) == 0
    assert b"one of its steps is on the CPU" in library.test_status_text(library.test_enqueue(net, net, net))
    library.test_destroy(net)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda launch: replace(launch, threads=[1025, 1, 1]), "allows 1024 and 32768"),
        (lambda launch: replace(launch, shared_bytes=launch.shared_bytes - 16), "past its threadgroup memory"),
        (lambda launch: replace(launch, buffers=launch.buffers[:-1]), "a buffer is not set"),
    ],
)
def test_the_emulator_holds_launches_to_metals_rules(tmp_path, monkeypatch, change, message):
    def changed(data, read=shader.Shader.from_bytes):
        return replace(read(data), launches=[*map(change, read(data).launches)])

    monkeypatch.setattr(shader.Shader, "from_bytes", changed)
    net, inputs = network(lambda x: nk.dense(x, normal(16, 1024)), normal(1, 1024))
    with pytest.raises(nk.RunError, match=message):
        nk.load(nk.compile(net, "metal-emulated", tmp_path)).run(inputs)


@pytest.mark.parametrize(
    ("target", "file", "language"),
    [
        ("metal", "libtest.dylib", b"#include <metal_stdlib>"),
        ("arm64-ios-metal", "libtest.a", b"#include <metal_stdlib>"),
        ("arm64-android-opencl", "libtest.a", b"__kernel void"),
        ("x86-64-cuda", "libtest.so", b".maxntid"),
    ],
)
def test_builds_for_other_machines_hold_their_shaders(tmp_path, target, file, language):
    assert language in (nk.compile(network(scores, ROWS)[0], target, tmp_path) / file).read_bytes()


def test_an_impossible_pair_is_refused():
    with pytest.raises(nk.BuildError, match="metal is built for macos, ios, but not for android"):
        nk.compile(network(scores, ROWS)[0], "arm64-android-metal")
