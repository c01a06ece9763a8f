"""Small ONNX models, and ONNX Runtime as their oracle."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from support import assert_matches, run

import netkiln as nk


class Builder:
    """A graph under construction. Every node's first output is an output of the model."""

    def __init__(self, path):
        self.path, self.nodes, self.inputs, self.weights = path, [], {}, []

    def input(self, array):
        self.inputs[name := f"x{len(self.inputs)}"] = array
        return name

    def node(self, operator, *inputs, **attributes):
        """Each input is a name, or values to store in the file."""
        names = [item if isinstance(item, str) else self._constant(item) for item in inputs]
        output = f"{operator.lower()}{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [output], output, **attributes))
        return output

    def _constant(self, values):
        array = np.asarray(values)
        is_plain_float = array.dtype == np.float64 and not isinstance(values, np.ndarray)
        name = f"w{len(self.weights)}"
        self.weights.append(numpy_helper.from_array(array.astype("float32") if is_plain_float else array, name))
        return name

    def save(self, opset=19, outputs=None, **options):
        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
            for name, array in self.inputs.items()
        ]
        ports = map(helper.make_empty_tensor_value_info, outputs or [node.output[0] for node in self.nodes])
        graph = helper.make_graph(self.nodes, "graph", inputs, list(ports), self.weights)
        model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", opset)])
        onnx.save(model, self.path, **options)
        return self.path

    def check(self, opset=19, outputs=None, **options):
        return matches_onnxruntime(self.save(opset, outputs, **options), self.inputs)


def matches_onnxruntime(path, inputs):
    onnxruntime = pytest.importorskip("onnxruntime")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    expected = onnxruntime.InferenceSession(path, options).run(None, inputs)
    outputs = run(nk.read(path, {name: array.shape for name, array in inputs.items()}), inputs)
    for (name, actual), wanted in zip(outputs.items(), expected, strict=True):
        assert actual.dtype == wanted.dtype, name
        if wanted.dtype == np.float16:  # engines round to it after different layers
            np.testing.assert_allclose(actual, wanted, rtol=0, atol=4 * np.spacing(abs(wanted).max()), err_msg=name)
        else:
            assert_matches(actual, wanted, name)
    return outputs


@pytest.fixture
def graph(tmp_path):
    return Builder(tmp_path / "model.onnx")


@pytest.fixture
def verified():
    """Runs a file, checks every output against ONNX Runtime, and returns the outputs."""
    return matches_onnxruntime
