"""Post-training quantisation, its file and its command."""

import gzip

import halide as hl
import numpy as np
import onnxruntime
import pytest
import reference
import safetensors.numpy
from PIL import Image
from support import models, network, normal, run

import netkiln as nk
from netkiln.dsl.archive import write_archive
from netkiln.quantizing.ranges import measure

SAMPLES = [normal(1, 4, 8, 8, seed=seed) for seed in range(8)]
FIRST, SECOND, LAST = normal(16, 4, 3, 3) / 6, normal(16, 16, 1, 1) / 4, normal(5, 16)
FIRST[3] = 0
#: This channel is so large that the next layer's input has few levels left for the others.
OUTLIER = np.float32([300, *[1] * 15]).reshape(16, 1, 1, 1)


def residual(outlier=1):
    net = nk.Network("residual")
    x = nk.conv(net.input("image", (1, 4, 8, 8)), FIRST * outlier, padding=1, activation="relu", name="first")
    y = nk.conv(x, SECOND / np.reshape(outlier, (1, -1, 1, 1)), normal(16), name="second")
    y = y if np.ndim(outlier) else y + x
    net.output("logits", nk.dense(nk.global_average_pool(nk.relu(y)), LAST, name="last"))
    return net


def relative_error(net, outlier=1):
    x = np.maximum(reference.conv(SAMPLES[0], FIRST, pads=1), 0)
    exact = np.maximum(reference.conv(x, SECOND, normal(16)) + x * (np.ndim(outlier) == 0), 0).mean((2, 3)) @ LAST.T
    return np.linalg.norm(run(net, {"image": SAMPLES[0]})["logits"] - exact) / np.linalg.norm(exact)


@pytest.fixture(scope="module")
def quantized():
    return nk.quantize(residual(), iter(SAMPLES))


def test_it_is_close_to_float_with_an_empty_channel(quantized):
    assert 1e-4 < relative_error(quantized) < 0.02


def test_the_saved_file_gives_the_same_bits(quantized, tmp_path):
    quantized.save(path := tmp_path / "modèle.NKQ")
    inputs = {"image": SAMPLES[1]}
    np.testing.assert_array_equal(run(nk.read(path), inputs)["logits"], run(quantized, inputs)["logits"])
    assert sorted(array.size for array in safetensors.numpy.load_file(path).values() if array.dtype == "int8") == [
        weights.size for weights in (LAST, SECOND, FIRST)
    ]


def test_bad_files_are_refused(quantized, tmp_path):
    quantized.save(path := tmp_path / "model.nkq")
    whole = path.read_bytes()
    for damaged, message in (
        (whole[:-9], "truncated or damaged"),
        (whole.replace(b'"format_version":"1"', b'"format_version":"7"'), "format_version 7"),
        (whole.replace(b"layers.conv.Conv", b"layers.conv.Cone"), "truncated or damaged"),
    ):
        path.write_bytes(damaged)
        with pytest.raises(nk.ModelFileError, match=message):
            nk.read(path)


def test_a_file_holds_no_layer_of_the_users(tmp_path):
    net, _ = network(nk.relu, normal(4))
    write_archive(net, path := tmp_path / "all.nkq")
    net.output("own", nk.elementwise(lambda x: hl.max(x, 1))(net["x0"]))
    with pytest.raises(nk.NetkilnError, match="a layer of your own"):
        write_archive(net, path)
    assert list(nk.read(path).outputs) == ["y0"]


def test_the_table_finds_the_worst_layer_and_keeping_it_helps():
    plain, repaired = (nk.quantize(residual(OUTLIER), SAMPLES, keep_worst=count) for count in (0, 1))
    assert max(plain.errors, key=lambda error: error.alone).name == "second"
    assert [(error.name, error.is_int8) for error in repaired.errors] == [("first", 1), ("second", 0), ("last", 1)]
    assert relative_error(repaired, OUTLIER) < 0.02 < 0.1 < relative_error(plain, OUTLIER)
    named = nk.quantize(residual(OUTLIER), SAMPLES, keep_float=["second"])
    assert relative_error(named, OUTLIER) == relative_error(repaired, OUTLIER)


def test_methods_differ_over_outliers():
    values = np.random.default_rng(0).standard_normal(200_000).astype("float32")
    values[0] = 60

    def high(method):
        return measure([[values], [values * 0]], ["x"], method, 99.9)[0].high

    assert high("minmax") == 60
    assert high("percentile") == pytest.approx(np.percentile(abs(values), 99.9), abs=0.04)
    assert 3 < high("kl") < 10
    assert measure([[values * 0]], ["x"], "kl", 100)[0].scale == 1


def test_bad_calibration_is_refused(quantized, tmp_path):
    (tmp_path / "notes.txt").write_text("not a sample")
    for calibration, options, message in (
        (tmp_path, {}, "holds no images"),
        (tmp_path / "absent", {}, "does not exist"),
        ([], {}, "at least one sample"),
        ([SAMPLES[0][..., 1:]], {}, r"sample 0: .* must be float32 \(1, 4, 8, 8\)"),
        ([SAMPLES[0], SAMPLES[0] * np.nan], {}, "sample 1: it holds a NaN"),
        ([SAMPLES[0] * 0 + 3e38], {}, "is not finite"),
        (SAMPLES, {"keep_float": ["secnod"]}, "did you mean 'second'"),
        (SAMPLES, {"keep_float": "image"}, "not a convolution"),
        (SAMPLES, {"method": "best"}, "minmax, percentile or kl"),
    ):
        with pytest.raises(nk.NetkilnError, match=message):
            nk.quantize(residual(), calibration, **options)
    with pytest.raises(nk.NetkilnError, match="already quantised"):
        nk.quantize(quantized, SAMPLES)


def test_the_command(classifier, command, tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (12, 10, 3), "uint8")
    Image.fromarray(pixels).save(tmp_path / "photo.PNG")
    np.save(tmp_path / "array.npy", image := (pixels.transpose(2, 0, 1)[None] / 255).astype("float32"))
    saved = tmp_path / "small.nkq"
    options = ("--calibration", tmp_path, "--scale", "1/255", "--keep-float", "conv2", "-o", saved)
    status, printed, _ = command("quantize", classifier, *options)
    assert not status
    assert [line.split()[:2] for line in printed.splitlines() if "%" in line] == [["conv1", "int8"], ["conv2", "float"]]
    (expected,) = onnxruntime.InferenceSession(classifier).run(None, {"image": image})
    np.testing.assert_allclose(run(nk.read(saved), {"image": image})["scores"], expected, atol=0.005)


def test_mnist_loses_under_a_third_of_a_point():
    files, net = nk.RawWeights(models() / "mps_mnist_keras"), nk.Network("digits")
    x = nk.conv(net.input("image", (1, 1, 28, 28)), *files.conv("conv1", (32, 1, 3, 3)), activation="relu")
    x = nk.max_pool(nk.conv(x, *files.conv("conv2", (32, 32, 3, 3)), activation="relu"), 2)
    x = nk.dense(x, *files.dense("fc1", 128, x.shape[1:]), activation="relu")
    net.output("logits", nk.dense(x, *files.dense("fc2", 10, 128)))
    images, labels = (
        np.frombuffer(gzip.decompress((models() / f"inputs_mnist/t10k-{name}-ubyte.gz").read_bytes()), "uint8")[start:]
        for name, start in (("images-idx3", 16), ("labels-idx1", 8))
    )
    images = images.reshape(-1, 1, 28, 28).astype("float32") / 255
    floats, int8 = (
        (run(version, {"image": images}, 1, max_batch=len(images))["logits"].argmax(1) == labels).sum()
        for version in (net, nk.quantize(net, images[:100]))
    )
    print(f"Of 10,000 digits, float reads {floats} rightly and int8 {int8}")
    assert floats > 9850
    assert int8 >= floats - 30
