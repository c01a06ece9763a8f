"""OpenVINO, on the CPU, set for latency."""

import sys
from typing import Any

from netkiln.engines.base import Engine, Job, feeds, paired
from netkiln.targets.runners import Array


class OpenVino(Engine):
    module = package = "openvino"
    suffixes = (".onnx", ".tflite")

    @classmethod
    def library(cls) -> Any:
        # Importing OpenVINO reports home, unless its telemetry package fails to import.
        sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
        return super().library()

    def __init__(self, job: Job) -> None:
        core = self.library().Core()
        model = core.read_model(job.path)
        inputs = feeds(job, _names(model.inputs, list(job.inputs)))
        model.reshape({name: list(array.shape) for name, array in inputs.items()})
        settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": "f32"}
        compiled = core.compile_model(model, "CPU", settings | {"INFERENCE_NUM_THREADS": job.threads})
        self.request, self.inputs = compiled.create_infer_request(), inputs
        for name, array in inputs.items():  # shared, so a run copies nothing in
            self.request.set_tensor(name, self.library().Tensor(array, shared_memory=True))
        self.outputs = [compiled.output(name) for name in paired(job.outputs, _names(compiled.outputs, job.outputs))]

    def run(self) -> list[Array]:
        results = self.request.infer(share_outputs=True)
        return [results[port] for port in self.outputs]


def _names(ports: list[Any], preferred: list[str]) -> list[str]:
    """A port may have several names."""
    return [min(port.names & set(preferred) or port.names) for port in ports]
