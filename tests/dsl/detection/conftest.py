"""Single layers run by other engines, and scenes to run them on."""

import numpy as np
import pytest


@pytest.fixture
def scene():
    """Makes overlapping boxes (batch, count, 4) and distinct scores (batch, count, classes), most of them low."""

    def make(batch, count, classes, seed=0):
        rng = np.random.default_rng(seed)
        centers, halves = rng.uniform(0.1, 0.9, (batch, count, 2)), rng.uniform(0.04, 0.2, (batch, count, 2))
        places = rng.permutation(batch * count * classes).reshape(batch, count, classes)
        scores = ((places + 1) / (places.size + 1)) ** 3
        return np.concatenate([centers - halves, centers + halves], 2).astype("float32"), scores.astype("float32")

    return make


@pytest.fixture
def opencv_layer():
    cv2 = pytest.importorskip("cv2")

    def run(kind, parameters, *arrays):
        names = [f"x{i}" for i in range(len(arrays))]
        text = "".join(
            f'input: "{name}" input_shape {{ {" ".join(f"dim: {n}" for n in array.shape)} }}\n'
            for name, array in zip(names, arrays, strict=True)
        )
        bottoms = " ".join(f'bottom: "{name}"' for name in names)
        text += f'layer {{ name: "y" type: "{kind}" {bottoms} top: "y" {parameters} }}'
        net = cv2.dnn.readNetFromCaffe(np.frombuffer(text.encode(), np.uint8))
        for name, array in zip(names, arrays, strict=True):
            net.setInput(array, name)
        return net.forward()

    return run


@pytest.fixture
def ncnn_layer(tmp_path):
    ncnn = pytest.importorskip("ncnn")

    def run(kind, parameters, *arrays):
        names = [f"x{i}" for i in range(len(arrays))]
        lines = ["7767517", f"{len(names) + 1} {len(names) + 1}", *(f"Input {name} 0 1 {name}" for name in names)]
        lines.append(f"{kind} y {len(names)} 1 {' '.join(names)} y {parameters}")
        (tmp_path / "layer.param").write_text("\n".join(lines) + "\n")
        (tmp_path / "layer.bin").touch()
        net = ncnn.Net()
        net.opt.use_fp16_packed = net.opt.use_fp16_storage = net.opt.use_fp16_arithmetic = False
        assert net.load_param(str(tmp_path / "layer.param")) == net.load_model(str(tmp_path / "layer.bin")) == 0
        with net.create_extractor() as extractor:
            for name, array in zip(names, map(np.ascontiguousarray, arrays), strict=True):
                extractor.input(name, ncnn.Mat(array).clone())
            return np.array(extractor.extract("y")[1])

    return run


@pytest.fixture
def onnxruntime_node():
    onnxruntime, helper = pytest.importorskip("onnxruntime"), pytest.importorskip("onnx.helper")

    def run(kind, arrays, outputs=1, **attributes):
        inputs = {f"x{i}": np.asarray(array) for i, array in enumerate(arrays)}
        names = [f"y{i}" for i in range(outputs)]
        declared = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
            for name, array in inputs.items()
        ]
        node = helper.make_node(kind, list(inputs), names, **attributes)
        graph = helper.make_graph([node], kind, declared, list(map(helper.make_empty_tensor_value_info, names)))
        model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, inputs)

    return run
