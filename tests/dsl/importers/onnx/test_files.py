"""Files as they are really saved, and the messages for bad ones."""

import numpy as np
import onnx
import onnx.parser
import pytest
from support import assert_matches, normal, run

import netkiln as nk

EXTERNAL = {"save_as_external_data": True, "location": "weights.bin", "size_threshold": 0}


@pytest.fixture
def small(graph):
    graph.node("Relu", graph.node("Conv", graph.input(normal(1, 3, 6, 6)), normal(4, 3, 3, 3), normal(4)))
    return graph


def refusal(path, **options):
    with pytest.raises(nk.ModelFileError) as caught:
        nk.read(path, **options)
    return str(caught.value)


def relocate(path, location):
    model = onnx.load(path, load_external_data=False)
    for tensor in model.graph.initializer:
        next(entry for entry in tensor.external_data if entry.key == "location").value = location
    path.write_bytes(model.SerializeToString())


def test_external_data(small):
    small.check(**EXTERNAL)


def test_a_model_and_its_data_may_be_links_into_one_store(small, tmp_path):
    small.save(**EXTERNAL)
    (folder := tmp_path / "modèles à tester").mkdir()
    (folder / "NET.ONNX").symlink_to(small.path)
    (folder / "weights.bin").symlink_to(tmp_path / "weights.bin")
    np.testing.assert_array_equal(nk.read(folder / "NET.ONNX")["w0"].value, normal(4, 3, 3, 3))


@pytest.mark.parametrize("how", ["relative", "absolute", "link"])
def test_external_data_stays_in_the_models_folder(small, tmp_path, how):
    small.save(**EXTERNAL)
    (folder := tmp_path / "inner").mkdir()
    (folder / "link").symlink_to(tmp_path / "weights.bin")
    path = small.path.rename(folder / "model.onnx")
    relocate(path, {"relative": "../weights.bin", "absolute": str(tmp_path / "weights.bin"), "link": "link"}[how])
    assert "outside the model's folder" in refusal(path)


@pytest.mark.parametrize(
    ("data", "message"),
    [(None, "does not exist"), (b"\0" * 100, "truncated"), (b"version https://git-lfs.github.com/spec/v1\n", "LFS")],
)
def test_bad_external_data(small, data, message):
    weights = small.save(**EXTERNAL).with_name("weights.bin")
    weights.unlink() if data is None else weights.write_bytes(data)
    assert message in refusal(small.path)


def test_a_file_cut_anywhere_is_called_truncated(small):
    whole = small.save().read_bytes()
    for length in range(1, len(whole)):
        small.path.write_bytes(whole[:length])
        assert "truncated" in refusal(small.path)


def test_damage_is_read_or_refused(small):
    whole, rng, refused = small.save().read_bytes(), np.random.default_rng(0), 0
    for position in [*range(130), *range(len(whole) - 130, len(whole))] * 4:
        small.path.write_bytes(whole[:position] + rng.bytes(1) + whole[position + 1 :])
        try:
            nk.read(small.path)
        except nk.NetkilnError:
            refused += 1
    assert refused > 500


def test_all_that_is_unsupported_is_listed_at_once_and_can_be_cut_off(small):
    small.node("Det", small.node("NonZero", "relu1"))
    small.node("Relu", "relu1", flavour=1)
    small.node("Relu", "relu1", domain="com.example")
    message = refusal(small.save())
    for part in ("NonZero: 'nonzero2'", "Det: 'det3'", "attribute flavour: 'relu4'", "com.example.Relu", "outputs="):
        assert part in message
    assert list(nk.read(small.path, outputs=["conv0"]).outputs) == ["conv0"]


@pytest.mark.parametrize(
    ("operator", "inputs", "attributes", "message"),
    [
        ("Conv", [normal(4, 5, 3, 3)], {}, "3 channels"),
        ("Conv", [normal(4, 3, 3, 3)], {"kernel_shape": [5, 5]}, "kernel_shape"),
        ("Conv", [normal(4, 3, 3, 3)], {"auto_pad": "SOME"}, "auto_pad 'SOME'"),
        ("Conv", [normal(4, 3, 3, 3)], {"group": "two"}, "group must be of type INT"),
        ("Dropout", [0.5, True], {}, "training"),
        ("Resize", ["", [1, 1, 2, 2.0]], {"mode": "area"}, "'area'"),
        ("Resize", ["", [1, 1, 1e6, 1e6]], {}, "2 GiB"),
        ("Resize", ["", [1, 1, 0.7, 0.7]], {"coordinate_transformation_mode": "align_corners"}, "disagree"),
        ("Expand", [[10**5, 10**5, 1, 1, 1, 1]], {}, "2 GiB"),
        ("Reshape", [[1, 7]], {}, "does not fit"),
        ("Reshape", ["x0"], {}, "depends on an input"),
        ("Gather", [[6]], {"axis": 3}, "outside axis 3"),
        ("Pad", [[1, 1]], {}, "pads"),
        ("Cast", [], {"to": 8}, "STRING"),
        ("Relu", [1.0], {}, "do not fit the operator"),
    ],
)
def test_a_bad_node_is_named_with_the_cause(graph, operator, inputs, attributes, message):
    name = graph.node(operator, graph.input(normal(1, 3, 6, 6)), *inputs, **attributes)
    text = refusal(graph.save())
    assert f"{operator} {name!r}" in text
    assert message in text


def test_unsorted_nodes_are_sorted_and_a_cycle_is_refused(small):
    small.nodes.reverse()
    small.check()
    small.nodes[1].input[0] = "relu1"
    assert "their own outputs" in refusal(small.save())


def test_local_functions_and_open_sizes(tmp_path):
    text = """
        <ir_version: 8, opset_import: ["": 17, "local": 1]>
        graph (float[N, 4] x) => (float[N, 4] y) { y = local.Twice(x) }
        <domain: "local", opset_import: ["": 17]>
        Twice (a) => (b) { b = Add(a, a) }
    """
    onnx.save(onnx.parser.parse_model(text), path := tmp_path / "model.onnx")
    assert "does not fix its size (Nx4)" in refusal(path)
    assert_matches(run(nk.read(path, {"x": (3, 4)}), {"x": normal(3, 4)})["y"], normal(3, 4) * 2)


@pytest.mark.parametrize("columns", [1, 4])
def test_a_branch_on_a_shape_is_chosen_when_reading(tmp_path, verified, columns):
    text = """
        <ir_version: 8, opset_import: ["": 17]>
        graph (float[3, N] x) => (float[] y) <int64[1] one = {1}> {
            r = Relu(x)
            last = Shape<start = 1>(x)
            is_one = Equal(last, one)
            y = If(is_one) <
                then_branch = a () => (float[] z) { t = Squeeze(r, one)  z = Neg(t) },
                else_branch = b () => (float[] z) <float two = {2}> { t = Mul(r, two)  z = Add(t, x) }
            >
        }
    """
    onnx.save(onnx.parser.parse_model(text), path := tmp_path / "model.onnx")
    assert verified(path, {"x": normal(3, columns)})["y"].ndim == (1 if columns == 1 else 2)
