import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from support import normal

from netkiln.cli import main


@pytest.fixture(scope="session")
def classifier(tmp_path_factory):
    """A small ONNX file: image -> conv1 -> relu1 -> conv2 -> relu2 -> pooled -> logits -> scores."""
    weights = {"w1": normal(16, 3, 3, 3) / 5, "w2": normal(16, 16, 1, 1) / 4, "b2": normal(16)}
    nodes = [
        helper.make_node("Conv", ["image", "w1"], ["conv1"], pads=[1, 1, 1, 1]),
        helper.make_node("Relu", ["conv1"], ["relu1"]),
        helper.make_node("Conv", ["relu1", "w2", "b2"], ["conv2"]),
        helper.make_node("Relu", ["conv2"], ["relu2"]),
        helper.make_node("GlobalAveragePool", ["relu2"], ["pooled"]),
        helper.make_node("Flatten", ["pooled"], ["logits"]),
        helper.make_node("Softmax", ["logits"], ["scores"]),
    ]
    ports = [
        [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)]
        for name, shape in (("image", [1, 3, 12, 10]), ("scores", [1, 16]))
    ]
    constants = [numpy_helper.from_array(array.astype(np.float32), name) for name, array in weights.items()]
    model = helper.make_model(
        helper.make_graph(nodes, "classifier", *ports, constants), opset_imports=[helper.make_opsetid("", 17)]
    )
    model.ir_version = 9
    path = tmp_path_factory.mktemp("modèles") / "classifier.onnx"
    onnx.save(model, path)
    return path


@pytest.fixture
def command(capsys):
    """Runs the command line in this process, and returns its exit status, standard output and standard error."""

    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        return (stop.value.code, *capsys.readouterr())

    return run
