"""ncnn, with its half-precision options off."""

import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from netkiln.engines.base import Engine, Job, paired
from netkiln.errors import RunError
from netkiln.files import beside
from netkiln.targets.runners import Array


class Ncnn(Engine):
    module = package = "ncnn"
    suffixes = (".param",)

    def __init__(self, job: Job) -> None:
        ncnn = self.library()
        self.net = ncnn.Net()
        options = self.net.opt
        options.use_fp16_packed = options.use_fp16_storage = options.use_fp16_arithmetic = False
        options.use_bf16_storage = options.use_vulkan_compute = False
        options.num_threads = job.threads
        options.use_packing_layout = not job.is_oracle  # its packed int8 kernels stray from its plain ones
        if self.net.load_param(str(job.path)) or self.net.load_model(str(beside(job.path, ".bin"))):
            raise RunError(f"it cannot load {job.path.name}")
        self.blobs = {blob.name for blob in self.net.blobs()}
        names = paired(list(job.inputs), self.net.input_names())
        items = zip(*job.inputs.values(), strict=True) if job.is_batched else [job.inputs.values()]
        # An in-place first layer crashes on a Mat that only wraps an array.
        self.items = [{name: ncnn.Mat(x).clone() for name, x in zip(names, item, strict=True)} for item in items]
        self.outputs = job.outputs

    def run(self) -> list[Array]:
        if not self.blobs.issuperset(self.outputs):  # pnnx calls them out0, out1, ...
            self.outputs = paired(self.outputs, sorted(self.net.output_names(), key=lambda name: (len(name), name)))
        results = [self._extract(item) for item in self.items]
        return results[0] if len(results) == 1 else [np.stack(parts) for parts in zip(*results, strict=True)]

    def _extract(self, inputs: dict[str, object], keep: bool = False) -> list[Array]:
        extractor = self.net.create_extractor()
        extractor.set_light_mode(not keep)
        for name, matrix in inputs.items():
            extractor.input(name, matrix)
        outputs = []
        for name in self.outputs:
            status, matrix = extractor.extract(name)
            if status:
                raise RunError(f"it fails to compute {name!r}")
            outputs.append(np.empty(0, np.float32) if matrix.empty() else np.array(matrix))
        return outputs

    @classmethod
    def trace(cls, job: Job) -> dict[str, Array]:
        engine = cls(job)
        engine.outputs = [name for name in job.outputs if name in engine.blobs]
        return dict(zip(engine.outputs, engine._extract(engine.items[0], keep=True), strict=True))


def convert_for_ncnn(model: Path, shapes: Sequence[Sequence[int]], folder: Path) -> Path:
    """Converts an ONNX file with pnnx, for one item of the batch."""
    if not (pnnx := shutil.which("pnnx")):
        raise RunError(f"it needs {model.with_suffix('.param').name} beside the model, or pnnx: pip install pnnx")
    (folder / "model.onnx").symlink_to(model.resolve())  # pnnx writes beside its input
    sizes = ",".join(str([1, *shape[1:]]).replace(" ", "") for shape in shapes)
    command = [pnnx, "model.onnx", f"inputshape={sizes}", "fp16=0"]
    if subprocess.run(command, cwd=folder, capture_output=True).returncode:
        raise RunError(f"pnnx cannot convert {model.name}")
    return folder / "model.ncnn.param"
