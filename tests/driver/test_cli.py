import subprocess
import sys

import numpy as np
import onnxruntime
import pytest
from PIL import Image
from support import assert_matches, normal

import netkiln as nk

SCRIPT = """
import netkiln as nk

def pair():
    net = nk.Network("pair")
    a, b = net.input("a", (2, 3)), net.input("b", (2, 3))
    net.output("file", a - b)
    net.output("[red]sum/2", nk.add(a, b, name="[bold]add") / 2)
    return net

def broken():
    return 1 / 0

number = 3
"""


@pytest.fixture
def script(tmp_path):
    (tmp_path / "nets.py").write_text(SCRIPT)
    return tmp_path / "nets.py"


def test_help_imports_nothing_heavy():
    shown = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "netkiln", "bench", "--help"], capture_output=True, text=True
    )
    imported = {line.rpartition("|")[2].strip() for line in shown.stderr.splitlines()}
    assert "--against" in shown.stdout and "typer" in imported
    assert not imported & {"numpy", "halide", "networkx", "onnx"}


def test_a_photo_through_a_build_matches_onnx_runtime(command, classifier, tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (12, 10, 3), dtype="uint8")
    Image.fromarray(pixels).save(photo := tmp_path / "a=b.png")
    (labels := tmp_path / "labels.txt").write_bytes("\r\n".join(f"classe n°{i}" for i in range(16)).encode("utf-8-sig"))
    image = ((pixels[..., ::-1] - np.array([1, 2, 3])) / 64).transpose(2, 0, 1)[None].astype("float32")
    (expected,) = onnxruntime.InferenceSession(classifier).run(None, {"image": image})

    status, printed, _ = command("compile", classifier, "-o", tmp_path / "build")
    assert status == 0 and "classifier.h" in printed
    options = ["--mean", "1,2,3", "--scale", "1/64", "--bgr", "--labels", labels, "-o", tmp_path / "y.npy"]
    status, printed, _ = command("run", tmp_path / "build", photo, *options)
    assert status == 0 and printed.splitlines()[1].endswith(f"  classe n°{expected.argmax()}")
    assert_matches(np.load(tmp_path / "y.npy"), expected)

    assert "input image: float32 1x3x12x10" in command("inspect", tmp_path / "build")[1]
    assert "already built" in command("run", tmp_path / "build", photo, "--schedule", "naive")[2]


def test_named_arrays_through_a_network_in_python(command, script, tmp_path):
    a, b = normal(2, 3).astype("float64"), np.arange(6).reshape(3, 2).T
    np.save(tmp_path / "a.npy", a)
    np.save(tmp_path / "b.npy", b)
    status, *_ = command("run", f"{script}:pair", f"b={tmp_path}/b.npy", tmp_path / "a.npy", "-o", tmp_path / "y.npz")
    assert status == 0
    with np.load(tmp_path / "y.npz") as saved:
        assert_matches(saved["file"], a - b)
        assert_matches(saved["[red]sum/2"], (a + b) / 2)


def test_inspect_counts_the_work_and_shows_code(command, classifier, script):
    status, printed, _ = command("inspect", classifier, "--output", "relu2")
    conv1 = next(line.split() for line in printed.splitlines() if line.startswith("conv1"))
    assert status == 0 and conv1[1:5] == ["conv", "1x16x12x10", "104", "k"]  # 2 * 16 * 12 * 10 * 27
    assert "conv+relu" in printed and "pooled" not in printed
    loops = command("inspect", classifier, "--loops", "conv1", "--schedule", "naive")[1]
    assert loops.count("for (") >= 3 and " = " not in loops
    assert "fmla" in command("inspect", classifier, "--assembly", "0", "--target", "arm64-linux")[1]
    assert "[bold]add" in command("inspect", f"{script}:pair")[1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("compile {folder}/absent.onnx", "does not exist"),
        ("compile {folder}", "is a folder"),
        ("compile {model} --target vax", "unknown target 'vax'"),
        ("compile {model} --shape 1x3x8x8", "--shape takes an input's name"),
        ("compile {script}", "nets.py:NAME"),
        ("compile {script}:absent", "defines nothing named 'absent'"),
        ("compile {script}:number", "not a Network"),
        ("compile {script}:broken", "nets.py:12: ZeroDivisionError"),
        ("compile {script}:pair --shape a=3x3", "shapes are set there"),
        ("run {folder} {script}", "not a netkiln build"),
        ("run {model} {script}", "cannot read the image"),
        ("run {model} {folder}/small.npy", "must be float32 (1, 3, 12, 10), not float32 (2, 3)"),
        ("run {model} {folder}/absent.npy", "cannot read the array"),
        ("run {model} other={folder}/small.npy", "the inputs are ['image']"),
        ("run {model} {script} --scale half", "--scale takes numbers"),
        ("run {model} {script} --labels {folder}/absent.txt", "absent.txt"),
        ("run {script}:pair {folder}/small.npy {folder}/small.npy --bgr", "apply to images"),
        ("bench {model} --against tensorrt", "unknown engine 'tensorrt'"),
        ("bench {model} --schedule quick", "neither a file nor one of"),
        ("bench {model} --output conv1 --against ncnn", "the whole model"),
        ("inspect {model} --loops conv9", "did you mean"),
        ("verify {script}:pair", "needs a model file"),
        ("tune {model} --budget soon", "--budget takes a time"),
        ("tune {model} --target metal-emulated", "cannot tune for metal-emulated"),
    ],
)
def test_a_refusal_is_one_line(command, classifier, script, tmp_path, arguments, message):
    np.save(tmp_path / "small.npy", normal(2, 3))
    words = [word.format(folder=tmp_path, model=classifier, script=script) for word in arguments.split()]
    status, printed, error = command(*words)
    assert (status, printed) == (1, "")
    assert message in error and error.count("\n") == 1


def test_compile_takes_sizes_batches_and_pixels(command, classifier, tmp_path):
    shapes = ["--shape", "image=1x3x12x10", "--shape", "image=1x3x6x8"]
    status, printed, _ = command(
        "compile", classifier, "-o", tmp_path, *shapes, "--max-batch", 2, "--pixels", "BGR", "--scale", "1/64"
    )
    assert status == 0 and "classifier_run_1x6x8x3 takes 1x6x8x3" in printed
    pixels = np.random.default_rng(0).integers(0, 256, (2, 12, 10, 3), dtype="uint8")
    images = (pixels[..., ::-1] / np.float32(64)).transpose(0, 3, 1, 2)
    session = onnxruntime.InferenceSession(classifier)
    assert_matches(nk.load(tmp_path)(pixels), [session.run(None, {"image": image[None]})[0][0] for image in images])


def test_targets_says_what_to_install(command, monkeypatch):
    monkeypatch.setenv("PATH", "")
    status, printed, _ = command("targets")
    assert status == 0 and "once you install qemu-user and libc6-armhf-cross" in printed


def test_cache_clears(command, script, tmp_path, monkeypatch):
    monkeypatch.setenv("NETKILN_CACHE", str(tmp_path))
    command("compile", f"{script}:pair", "-o", tmp_path / "build")
    assert "holds 0 B" not in command("cache")[1] and "holds 0 B" in command("cache", "--clear")[1]
