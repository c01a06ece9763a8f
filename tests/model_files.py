"""Writes small ncnn, Caffe and TFLite files, and runs them in each format's own engine."""

import cv2
import flatbuffers
import ncnn
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from support import assert_matches


def interpret(net, inputs):
    """The outputs from the layers' definitions alone, which is much quicker than a build."""
    net = net.copy()
    for name, tensor in net.inputs.items():
        tensor.array = inputs[name]
    for tensor in net.tensors():
        tensor.is_constant = True
    return {name: tensor.value for name, tensor in net.outputs.items()}


def assert_same_detections(actual, expected):
    """`actual` is (rows, 6) with its unused rows; `expected` lists only the detections, in any order."""
    assert len(expected) > 0
    assert_matches(actual[: len(expected)], expected[np.argsort(-expected[:, 1], kind="stable")])
    assert (actual[len(expected) :, 0] == -1).all()


def write_ncnn(path, lines, weights=b""):
    blobs = sum(int(line.split()[3]) for line in lines)
    path.write_text("\n".join(["7767517", f"{len(lines)} {blobs}", *lines, ""]))
    path.with_suffix(".bin").write_bytes(weights)
    return path


def tagged(values):
    return bytes(4) + values.tobytes()


def run_ncnn(path, inputs, outputs):
    net = ncnn.Net()
    options = net.opt
    options.use_fp16_packed = options.use_fp16_storage = options.use_fp16_arithmetic = False
    options.use_bf16_storage = options.use_vulkan_compute = options.lightmode = False
    options.num_threads = 1
    assert net.load_param(str(path)) == net.load_model(str(path.with_suffix(".bin"))) == 0
    results = {}
    with net.create_extractor() as extractor:
        for name, array in inputs.items():
            array = np.ascontiguousarray(array)
            extractor.input(name, ncnn.Mat(array).clone())
        for name in outputs:
            status, blob = extractor.extract(name)
            assert status == 0
            results[name] = np.array(blob)
    return results


def _varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _field(number, payload):
    return _varint(number << 3 | 2) + _varint(len(payload)) + payload


def write_caffe(path, text, blobs=None, v1=False):
    """`blobs` has a list of arrays for each layer's name. V1 files get the old shapes of four axes."""
    path.write_text(text)
    net = _field(1, b"net")
    for name, arrays in (blobs or {}).items():
        layer = _field(4 if v1 else 1, name.encode())
        for array in arrays:
            padded = enumerate((1, 1, 1, 1, *array.shape)[-4:], start=1)
            old_shape = b"".join(_varint(number << 3) + _varint(extent) for number, extent in padded)
            shape = old_shape if v1 else _field(7, _field(1, b"".join(map(_varint, array.shape))))
            layer += _field(6 if v1 else 7, shape + _field(5, array.astype("<f4").tobytes()))
        net += _field(2 if v1 else 100, layer)
    path.with_suffix(".caffemodel").write_bytes(net)
    return path


def run_opencv(path, inputs, layers):
    net = cv2.dnn.readNetFromCaffe(str(path), str(path.with_suffix(".caffemodel")))
    net.enableWinograd(False)
    for name, array in inputs.items():
        net.setInput(array, name)
    return list(net.forward(layers))


class TfliteFile:
    """A model that is put together tensor by tensor. Tensors are referred to by number."""

    def __init__(self):
        self.graph = schema.SubGraphT()
        self.graph.tensors, self.graph.operators, self.graph.inputs, self.graph.outputs = [], [], [], []
        self.model = schema.ModelT()
        self.model.version, self.model.subgraphs = 3, [self.graph]
        self.model.buffers, self.model.operatorCodes = [schema.BufferT()], []
        self.inputs = {}

    def tensor(self, name, dtype="float32", shape=()):
        tensor = schema.TensorT()
        tensor.name, tensor.shape, tensor.type = name, list(shape), getattr(schema.TensorType, str(dtype).upper())
        self.graph.tensors.append(tensor)
        return len(self.graph.tensors) - 1

    def input(self, array):
        name = f"x{len(self.inputs)}"
        self.inputs[name] = array
        self.graph.inputs.append(self.tensor(name, array.dtype, array.shape))
        return self.graph.inputs[-1]

    def constant(self, values):
        array = values if isinstance(values, np.ndarray | np.generic) else np.array(values, "int32")
        index = self.tensor(f"constant{len(self.model.buffers)}", array.dtype, array.shape)
        self.graph.tensors[index].buffer = len(self.model.buffers)
        self.model.buffers.append(schema.BufferT())
        self.model.buffers[-1].data = np.frombuffer(array.tobytes(), "uint8")
        return index

    def apply(self, kind, inputs, options=None, dtypes=("float32",), shape=(), **fields):
        """Adds an operator, whose outputs become the model's. `options` names a table, or holds custom bytes."""
        code, operator = schema.OperatorCodeT(), schema.OperatorT()
        code.builtinCode = getattr(schema.BuiltinOperator, kind, schema.BuiltinOperator.CUSTOM)
        code.deprecatedBuiltinCode, code.version = min(code.builtinCode, 127), 2 if kind == "BROADCAST_TO" else 1
        if code.builtinCode == schema.BuiltinOperator.CUSTOM:
            code.customCode, operator.customOptions = kind, list(options or b"")
        elif options:
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, f"{options}Options")
            operator.builtinOptions = getattr(schema, f"{options}OptionsT")()
            assert vars(operator.builtinOptions).keys() >= fields.keys()
            vars(operator.builtinOptions).update(fields)
        operator.opcodeIndex, operator.inputs = len(self.model.operatorCodes), list(inputs)
        operator.outputs = [self.tensor(f"t{len(self.graph.tensors)}", dtype, shape) for dtype in dtypes]
        self.model.operatorCodes.append(code)
        self.graph.operators.append(operator)
        self.graph.outputs = operator.outputs
        return operator.outputs[0]

    def write(self, path):
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), b"TFL3")
        path.write_bytes(builder.Output())
        return path


def run_litert(path, inputs, xnnpack=False, trace=False):
    """With `trace`, the reference kernels run, and every tensor is returned."""
    resolver = OpResolverType.AUTO if xnnpack else OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    resolver = OpResolverType.BUILTIN_REF if trace else resolver
    interpreter = Interpreter(
        str(path), experimental_op_resolver_type=resolver, experimental_preserve_all_tensors=trace
    )
    interpreter.allocate_tensors()
    for port in interpreter.get_input_details():
        interpreter.set_tensor(port["index"], inputs[port["name"]])
    interpreter.invoke()
    ports = interpreter.get_tensor_details() if trace else interpreter.get_output_details()
    return {port["name"]: interpreter.get_tensor(port["index"]) for port in ports if port["name"]}
