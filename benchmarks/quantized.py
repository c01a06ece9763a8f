"""Prints the tables of docs/quantisation.md, as Markdown. Run it on a quiet machine, with the `peers` extra.

    python benchmarks/quantized.py --exports FOLDER --edge FOLDER [--part speed|agreement] [--model NAME ...]

export_models.py fills the first folder, and suites.py lists the files of the second, whose inputs_photos holds photos.
"""

import argparse
import logging
import statistics
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from PIL import Image
from suites import INT8_CLASSIC, INT8_EDGE, Quantized
from tables import print_table

import netkiln as nk
from netkiln import engines
from netkiln.dsl.layers.quantize import Dequantize, Quantize
from netkiln.dsl.types import Array
from netkiln.timing.results import Entrant
from netkiln.timing.roofline import cpu_name
from netkiln.units import milliseconds

PEERS = ["onnxruntime", "openvino", "ncnn", "litert"]
MEAN, DEVIATION = np.float32([123.675, 116.28, 103.53]), np.float32([58.395, 57.12, 57.375])
CALIBRATION_CROPS, TEST_CROPS = 32, 500


def crops(count: int, seed: int) -> Iterator[Array]:
    """Squares of random size and place from the photos, some mirrored, prepared as for ImageNet."""
    random, paths = np.random.default_rng(seed), sorted((options.edge / "inputs_photos").iterdir())
    photos = [Image.open(path).convert("RGB") for path in paths if path.suffix != ".txt"]
    photos = [photo for photo in photos if min(photo.size) >= 224]
    for number in range(count):
        photo = photos[number % len(photos)]
        side = min(photo.size) * random.uniform(0.4, 1)
        left, top = random.uniform(0, np.subtract(photo.size, side))
        pixels = np.asarray(photo.resize((224, 224), box=(left, top, left + side, top + side)), np.float32)
        yield np.ascontiguousarray(((pixels[:, :: random.choice([1, -1])] - MEAN) / DEVIATION).transpose(2, 0, 1)[None])


def quantized_by_onnx_runtime(name: str) -> Path:
    """Min-max, per-channel int8 weights and uint8 activations, which is the form that it runs fastest on x86."""
    source, path = options.exports / f"{name}.onnx", scratch / f"{name}_qdq.onnx"
    if not path.exists():
        engines.OnnxRuntime.library().set_default_logger_severity(3)
        from onnxruntime import quantization

        (port,) = nk.read(source).inputs

        class Crops(quantization.CalibrationDataReader):  # type: ignore[misc]
            get_next = [None, *({port: crop} for crop in crops(CALIBRATION_CROPS, 0))].pop

        unsigned = quantization.QuantType.QUInt8
        quantization.quantize_static(source, path, Crops(), per_channel=True, activation_type=unsigned)
    return path


def without_rounding(net: nk.Network) -> nk.Network:
    """The same layers in float32, for a model that has no float file."""
    for tensor in net.layers():
        if isinstance(tensor.layer, Dequantize) and isinstance((rounded := tensor.inputs[0]).layer, Quantize):
            net.replace(tensor, rounded.inputs[0])
    return net


def sample(model: Quantized, net: nk.Network) -> dict[str, Array]:
    ((name, port),) = net.inputs.items()
    if model.mean is None:
        return {}
    photo = options.edge / "inputs_photos/astronaut.png"
    return {name: nk.read_photo(photo, port.shape, port.dtype, mean=model.mean, bgr=model.bgr)}


def cell(entrant: Entrant) -> str:
    return milliseconds(entrant.median) if entrant.median else "wrong" if entrant.status == "wrong" else "-"


def speed(names: Sequence[str]) -> None:
    rows, ratios = [], []
    for name in names:
        if name in INT8_CLASSIC:
            path, shapes, floats = quantized_by_onnx_runtime(name), None, nk.read(options.exports / f"{name}.onnx")
            inputs = dict.fromkeys(floats.inputs, next(crops(1, 1)))
        else:
            model = INT8_EDGE[name]
            path, shapes = options.edge / model.file, model.shapes
            net = nk.read(path, shapes)
            inputs = sample(model, net)
            floats = nk.read(options.edge / model.float_file, shapes) if model.float_file else without_rounding(net)
        readers = [peer for peer in PEERS if peer in engines.readers(path)]
        result = nk.bench(path, against=readers, seconds=options.seconds, shapes=shapes, inputs=inputs)
        ours, in_float = result["default"], nk.bench(floats, seconds=options.seconds)["default"]
        ratios.append(min((result[peer].ratio for peer in readers if result[peer].ratio), default=np.nan))
        times = [cell(ours), cell(in_float), *(cell(result[peer]) if peer in readers else "" for peer in PEERS)]
        rows.append([name, *times, f"{ratios[-1]:.2f}x"])
    columns = ["ms", "netkiln int8", "netkiln float", *PEERS, "lead over the fastest"]
    print_table(
        f"One thread of {cpu_name()}", columns, rows, [f"Geometric mean: {statistics.geometric_mean(ratios):.2f}x"]
    )


def agreement(names: Sequence[str]) -> None:
    def logits(path: Path) -> Array:
        session = engines.OnnxRuntime.library().InferenceSession(path)
        return np.concatenate([session.run(None, {session.get_inputs()[0].name: crop})[0] for crop in images])

    def row(name: str, quantiser: str, found: Array) -> list[str]:
        error = np.linalg.norm(found - exact) / np.linalg.norm(exact - exact.mean(1, keepdims=True))
        return [name, quantiser, f"{np.mean(found.argmax(1) == exact.argmax(1)):.1%}", f"{error:.1%}"]

    rows, images = [], list(crops(TEST_CROPS, 1))
    for name in names:
        exact = logits(options.exports / f"{name}.onnx")
        rows.append(row(name, "ONNX Runtime, minmax", logits(quantized_by_onnx_runtime(name))))
        for method in options.method:
            net = nk.quantize(options.exports / f"{name}.onnx", crops(CALIBRATION_CROPS, 0), method=method)
            model = nk.load(nk.compile(net, out=scratch / f"{name}_{method}"))
            rows.append(row(name, f"netkiln, {method}", np.concatenate([model(crop) for crop in images])))
    print_table("Agreement with float", ["model", "quantiser", "same top-1", "error of the logits"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--exports", type=Path, required=True)
    parser.add_argument("--edge", type=Path, required=True)
    parser.add_argument("--part", choices=["speed", "agreement"])
    parser.add_argument("--model", nargs="+", default=[*INT8_CLASSIC, *INT8_EDGE])
    parser.add_argument("--method", nargs="+", default=["minmax", "percentile", "kl"])
    parser.add_argument("--seconds", type=float, default=1, help="for each engine on each model")
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        if options.part != "agreement":
            speed(options.model)
        if options.part != "speed":
            agreement([name for name in options.model if name in INT8_CLASSIC])
