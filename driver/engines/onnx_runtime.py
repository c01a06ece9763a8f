"""ONNX Runtime, on its CPU provider with every graph optimisation."""

import os
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

from netkiln.engines.base import Engine, Job, feeds, paired
from netkiln.errors import RunError
from netkiln.targets.runners import Array


class OnnxRuntime(Engine):
    module = package = "onnxruntime"
    suffixes = (".onnx",)

    @classmethod
    def library(cls) -> Any:
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        runtime = super().library()
        runtime.disable_telemetry_events()
        return runtime

    def __init__(self, job: Job) -> None:
        runtime = self.library()
        options = runtime.SessionOptions()
        options.intra_op_num_threads = job.threads
        self.session = runtime.InferenceSession(job.path, options, providers=["CPUExecutionProvider"])
        self.inputs = feeds(job, [port.name for port in self.session.get_inputs()])
        self.outputs = paired(job.outputs, [port.name for port in self.session.get_outputs()])

    def run(self) -> list[Array]:
        outputs: list[Array] = self.session.run(self.outputs, self.inputs)
        return outputs

    @classmethod
    def prepared(cls, job: Job, folder: Path) -> Job:
        """Declares the inputs' actual sizes, since it refuses others, and optimises more once they are fixed."""
        import onnx
        from google.protobuf.message import DecodeError

        try:
            model = onnx.load(job.path, load_external_data=False)
        except DecodeError as error:
            raise RunError(f"it cannot read {job.path.name}: {error}") from error
        shapes = {port.name: port.type.tensor_type.shape for port in model.graph.input if port.name in job.inputs}
        actual = {name: array.shape for name, array in feeds(job, list(job.inputs)).items()}
        if all(tuple(axis.dim_value for axis in shape.dim) == actual[name] for name, shape in shapes.items()):
            return job
        for name, shape in shapes.items():
            shape.ClearField("dim")
            shape.dim.extend(onnx.TensorShapeProto.Dimension(dim_value=extent) for extent in actual[name])
        model.graph.ClearField("value_info")
        for port in model.graph.output:
            port.type.tensor_type.ClearField("shape")
        onnx.load_external_data_for_model(model, str(job.path.parent))
        onnx.save(model, folder / "sized.onnx")
        return replace(job, path=folder / "sized.onnx")

    @classmethod
    def trace(cls, job: Job) -> dict[str, Array]:
        import onnx

        model = onnx.load(job.path)
        made = {name for node in model.graph.node for name in node.output}
        names = [name for name in job.outputs if name in made]
        declared = {output.name for output in model.graph.output}
        model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names if name not in declared)
        with tempfile.TemporaryDirectory() as folder:
            onnx.save(model, path := Path(folder, "traced.onnx"))
            return dict(zip(names, cls(replace(job, path=path, outputs=names)).run(), strict=False))
