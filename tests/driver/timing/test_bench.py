import json
import shutil
from html.parser import HTMLParser

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from support import models, network, normal

import netkiln as nk

QUICK = 0.02


def write_ncnn_twin(model, path, second_bias=True):
    weights = {tensor.name: numpy_helper.to_array(tensor) for tensor in onnx.load(model).graph.initializer}
    path.write_text(
        "7767517\n5 5\nInput in0 0 1 in0\n"
        "Convolution a 1 1 in0 a 0=16 1=3 4=1 6=432 9=1\nConvolution b 1 1 a b 0=16 1=1 5=1 6=256 9=1\n"
        "Pooling c 1 1 b c 0=1 4=1\nSoftmax d 1 1 c out0\n"
    )
    tag = np.zeros(1, "float32")
    arrays = [tag, weights["w1"], tag, weights["w2"], weights["b2"] * second_bias]
    path.with_suffix(".bin").write_bytes(b"".join(array.astype("float32").tobytes() for array in arrays))


def test_schedules_and_peers_are_checked_then_timed(command, classifier, tmp_path):
    model = shutil.copy(classifier, tmp_path)
    write_ncnn_twin(model, tmp_path / "classifier.param")
    entrants = ["--schedule", "naive", "--schedule", "default", "--against", "onnxruntime,openvino,ncnn,litert"]
    status, printed, _ = command("bench", model, *entrants, "--seconds", QUICK, "--json")
    result = json.loads(printed)
    *timed, litert = result["entrants"]
    assert status == 0 and result["reference"] == "onnxruntime"
    assert [entrant["name"] for entrant in timed] == ["naive", "default", "onnxruntime", "openvino", "ncnn"]
    for entrant in timed:
        assert entrant["status"] == "ok" and entrant["distance"] < 1e-5 and entrant["runs"] >= 3
        assert entrant["gflops"] * entrant["median"] * 1e9 == pytest.approx(result["operations"])
        assert entrant["ratio"] == pytest.approx(entrant["median"] / timed[0]["median"])
    assert (litert["status"], litert["median"]) == ("failed", None) and ".tflite" in litert["note"]


def test_a_wrong_peer_and_a_broken_one_are_not_counted(classifier, tmp_path):
    write_ncnn_twin(classifier, tmp_path / "other.param", second_bias=False)
    (tmp_path / "other.tflite").write_bytes(b"not a model")
    twins = [tmp_path / "other.param", tmp_path / "other.tflite"]
    result = nk.bench(classifier, against=["ncnn", "litert"], twins=twins, seconds=QUICK)
    assert [(entrant.name, entrant.status, entrant.runs > 0) for entrant in result.entrants] == [
        ("default", "ok", True),
        ("ncnn", "wrong", False),
        ("litert", "failed", False),
    ]
    assert result.reference == "onnxruntime" and result.fastest_peer is None


def test_a_wrong_build_is_not_timed(command, classifier, monkeypatch):
    from netkiln.dsl.importers.onnx import OPERATORS

    monkeypatch.setitem(OPERATORS, "Relu", lambda x: nk.leaky_relu(x, 0.1))
    status, printed, _ = command("bench", classifier, "--seconds", QUICK)
    assert status == 1 and "default is not counted: its outputs differ from onnxruntime's" in printed


def test_openvino_reads_tflite_too():
    result = nk.bench(models() / "tflite_tiny_vww/vww_96_float.tflite", against=["openvino", "litert"], seconds=QUICK)
    assert result.reference == "litert" and [entrant.status for entrant in result.entrants] == ["ok"] * 3


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.attributes, self.text = [], set(), ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes |= {name for name, _ in attributes}

    def handle_data(self, data):
        self.text += data


def test_the_report_shows_each_kernel_and_keeps_names_as_text():
    name = '<script>alert("é")</script>'

    def layers(x):
        return nk.softmax(nk.conv(x, normal(8, 4, 1, 1), name=name), axis=1)

    net, _ = network(layers, normal(1, 4, 6, 5), name=name)
    result = nk.bench(net, {name: "default"}, seconds=QUICK, layers=True)
    conv, _ = result[name].kernels
    assert (conv.name, conv.operations) == (name, 2 * 8 * 4 * 30)
    floor = max(
        conv.operations / result.roofline.operations_per_second, conv.bytes_moved / result.roofline.bytes_per_second
    )
    assert conv.roofline_share == pytest.approx(floor / conv.seconds)

    page = Page(nk.html_report(result))
    assert (page.tags.count("circle"), page.tags.count("rect")) == (2, 1)
    assert "script" not in page.tags and not page.attributes & {"src", "href"}
    assert name in page.text
