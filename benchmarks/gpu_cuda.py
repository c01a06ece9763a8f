"""Checks the `cuda` target on an NVIDIA GPU, and times it against PyTorch. Needs torch, torchvision and timm.

    python benchmarks/gpu_cuda.py [--target opencl] [NAME ...]

Every contender takes a NumPy array in ordinary memory and returns one, so copies in both directions are timed.
"""

import argparse
import ctypes
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from export_models import instantiate
from suites import CLASSIC, HELD_OUT
from turns import HEADING, TOLERANCE, Contender, race

import netkiln as nk


def eager(model: torch.nn.Module) -> Contender:
    return lambda image: model(torch.from_numpy(image).cuda()).cpu().numpy()


def replayed(model: torch.nn.Module, shape: tuple[int, ...]) -> Contender:
    given, graph = torch.zeros(shape, device="cuda"), torch.cuda.CUDAGraph()
    model(given)  # cuDNN chooses its algorithms outside the recording
    with torch.cuda.graph(graph):
        result = model(given)

    def run(image: np.ndarray) -> np.ndarray:
        given.copy_(torch.from_numpy(image))
        graph.replay()
        return result.cpu().numpy()

    return run


def enqueued(build: Path, shape: tuple[int, ...], result_shape: tuple[int, ...]) -> Contender:
    """netkiln in PyTorch's stream, on PyTorch's tensors."""
    library, net = ctypes.CDLL(next(build.glob("lib*.so"))), ctypes.c_void_p()
    prefix = next(build.glob("*.h")).stem
    given, result = torch.zeros(shape, device="cuda"), torch.zeros(result_shape, device="cuda")

    def call(name: str, *pointers: int) -> None:
        if status := library[f"{prefix}_{name}"](*map(ctypes.c_void_p, pointers)):
            sys.exit(f"{name} failed with status {status}")

    def run(image: np.ndarray) -> np.ndarray:
        given.copy_(torch.from_numpy(image))
        call("enqueue", net.value, given.data_ptr(), result.data_ptr())
        return result.cpu().numpy()

    call("create_on_queue", ctypes.addressof(net), torch.cuda.current_stream().cuda_stream)
    return run


def compare(name: str, target: str, folder: Path) -> bool:
    export, path = (CLASSIC | HELD_OUT)[name], folder / f"{name}.onnx"
    model, image = instantiate(export._replace(pretrained=False)), torch.randn(export.shape)
    torch.onnx.export(model, (image,), path, opset_version=17, dynamo=False)
    with torch.inference_mode():
        expected = model.double()(image.double()).numpy()
        model = model.float().cuda()
        contenders = {"PyTorch eager": eager(model), "PyTorch graph": replayed(model, export.shape)}
        for precision in ("float32", "float16") if target == "cuda" else ("float32",):
            build = nk.compile(nk.read(path), target, folder / name / precision, precision=precision)
            contenders[f"netkiln {precision}"] = nk.load(build)
        if target == "cuda":
            contenders["netkiln enqueue"] = enqueued(folder / name / "float32", export.shape, expected.shape)
        errors = race(name, contenders, image.numpy(), expected, seconds=1)
    return all(errors.get(f"netkiln {way}", 0) <= TOLERANCE for way in ("float32", "enqueue"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=["resnet18", "mobilenetv2", "squeezenet1_1"])
    parser.add_argument("--target", default="cuda")
    options = parser.parse_args()
    torch.backends.cudnn.benchmark = True
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, cuDNN {torch.backends.cudnn.version()}\n")
    print(HEADING)
    with tempfile.TemporaryDirectory() as folder:
        wrong = [name for name in options.names if not compare(name, options.target, Path(folder))]
    sys.exit(f"wrong results: {', '.join(wrong)}" if wrong else 0)


if __name__ == "__main__":
    main()
