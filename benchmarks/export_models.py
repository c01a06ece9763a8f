"""Exports the benchmark networks to ONNX, and converts them for ncnn.

Needs torch, torchvision, timm, onnx and pnnx, none of which netkiln depends on:

    python benchmarks/export_models.py FOLDER [NAME ...]
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import timm
import torch
import torchvision
from suites import CLASSIC, HELD_OUT, Export


def instantiate(export: Export) -> torch.nn.Module:
    torch.manual_seed(0)
    if export.library == "timm":
        model = timm.create_model(export.architecture, pretrained=export.pretrained)
    else:
        model = torchvision.models.get_model(export.architecture, weights=None)
    if not export.pretrained:
        calibrate(model, export.shape)
    return model.eval()


def calibrate(model: torch.nn.Module, shape: tuple[int, ...]) -> None:
    """Gives random weights real batch statistics, so that activations neither vanish nor explode."""
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
            torch.nn.init.uniform_(module.weight, 0.5, 1.0)
            torch.nn.init.uniform_(module.bias, -0.2, 0.2)
    with torch.no_grad():
        model.train()(torch.randn(4, *shape[1:]))


def convert_for_ncnn(model: Path, shape: tuple[int, ...]) -> None:
    pnnx = Path(sys.executable).with_name("pnnx")
    with tempfile.TemporaryDirectory() as scratch:
        (Path(scratch) / "model.onnx").symlink_to(model)
        outputs = [f"ncnnparam={model.with_suffix('.param')}", f"ncnnbin={model.with_suffix('.bin')}"]
        command = [pnnx, "model.onnx", f"inputshape={list(shape)}".replace(" ", ""), "fp16=0", *outputs]
        subprocess.run(command, cwd=scratch, check=True, capture_output=True)


def main(folder: Path, names: list[str]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    exports = CLASSIC | HELD_OUT
    for name in names or exports:
        export, path = exports[name], folder / f"{name}.onnx"
        example = (torch.randn(export.shape),)
        torch.onnx.export(instantiate(export), example, path, input_names=["input"], opset_version=17, dynamo=False)
        if export.shape[0] == 1:  # ncnn has no batch axis
            convert_for_ncnn(path, export.shape)
        print(path)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), sys.argv[2:])
