"""Checks the `cuda` target on an NVIDIA GPU, and times it against PyTorch. Needs torch, torchvision and timm.

    python benchmarks/gpu_cuda.py [--target opencl] [NAME ...]

Every contender takes a NumPy array in ordinary memory and returns one, so copies in both directions are timed.
"""

import argparse
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from export_models import instantiate
from suites import CLASSIC, HELD_OUT

import netkiln as nk

ROUNDS, RUNS = 10, 100
TOLERANCE = 1e-4


def eager(model: torch.nn.Module) -> Callable[[np.ndarray], np.ndarray]:
    return lambda image: model(torch.from_numpy(image).cuda()).cpu().numpy()


def replayed(model: torch.nn.Module, shape: tuple[int, ...]) -> Callable[[np.ndarray], np.ndarray]:
    given, graph = torch.zeros(shape, device="cuda"), torch.cuda.CUDAGraph()
    model(given)  # cuDNN chooses its algorithms outside the recording
    with torch.cuda.graph(graph):
        result = model(given)

    def run(image: np.ndarray) -> np.ndarray:
        given.copy_(torch.from_numpy(image))
        graph.replay()
        return result.cpu().numpy()

    return run


def medians(contenders: dict[str, Callable[[np.ndarray], np.ndarray]], image: np.ndarray) -> dict[str, float]:
    """Seconds a run. The contenders take turns, and the first round only warms them up."""
    samples: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(1 + ROUNDS):
        for name, run in contenders.items():
            for _ in range(RUNS):
                begin = time.perf_counter()
                run(image)
                samples[name].append(time.perf_counter() - begin)
    return {name: statistics.median(times[RUNS:]) for name, times in samples.items()}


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
        errors = {
            key: abs(run(image.numpy()) - expected).max() / abs(expected).max() for key, run in contenders.items()
        }
        for key, seconds in medians(contenders, image.numpy()).items():
            print(f"| {name} | {key} | {seconds * 1e3:.3f} | {errors[key]:.1e} |", flush=True)
    return bool(errors["netkiln float32"] <= TOLERANCE)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=["resnet18", "mobilenetv2", "squeezenet1_1"])
    parser.add_argument("--target", default="cuda")
    options = parser.parse_args()
    torch.backends.cudnn.benchmark = True
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, cuDNN {torch.backends.cudnn.version()}\n")
    print("| network | engine | ms | error |\n|---|---|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        wrong = [name for name in options.names if not compare(name, options.target, Path(folder))]
    sys.exit(f"wrong results: {', '.join(wrong)}" if wrong else 0)


if __name__ == "__main__":
    main()
