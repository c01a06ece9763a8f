"""LiteRT, with its default XNNPACK delegate."""

import numpy as np

from netkiln.engines.base import Engine, Job, feeds, paired
from netkiln.targets.runners import Array


class LiteRt(Engine):
    module = "ai_edge_litert.interpreter"
    package = "ai-edge-litert"
    suffixes = (".tflite",)

    def __init__(self, job: Job, keep: bool = False) -> None:
        self.interpreter = interpreter = self.library().Interpreter(
            str(job.path), num_threads=job.threads, experimental_preserve_all_tensors=keep
        )
        ports = {port["name"]: port for port in interpreter.get_input_details()}
        self.inputs = {ports[name]["index"]: array for name, array in feeds(job, list(ports)).items()}
        for index, array in self.inputs.items():
            interpreter.resize_tensor_input(index, array.shape)
        interpreter.allocate_tensors()
        tensors = interpreter.get_tensor_details() if keep else interpreter.get_output_details()
        indices = {tensor["name"]: tensor["index"] for tensor in tensors}
        names = [name for name in job.outputs if name in indices] if keep else paired(job.outputs, list(indices))
        self.outputs = {name: indices[name] for name in names}
        # netkiln gives the four outputs of a detector as one table, under the name of the first.
        nodes = interpreter._get_ops_details() if len(names) < len(indices) else []
        self.tables = {n["outputs"][0]: n["outputs"] for n in nodes if n["op_name"] == "TFLite_Detection_PostProcess"}

    def run(self) -> list[Array]:
        for index, array in self.inputs.items():
            self.interpreter.set_tensor(index, array)
        self.interpreter.invoke()
        read = self.interpreter.get_tensor
        return [_table(*map(read, self.tables[i])) if i in self.tables else read(i) for i in self.outputs.values()]

    @classmethod
    def trace(cls, job: Job) -> dict[str, Array]:
        engine = cls(job, keep=True)
        return dict(zip(engine.outputs, engine.run(), strict=True))


def _table(boxes: Array, labels: Array, scores: Array, count: Array) -> Array:
    """Rows of label, score and corners. LiteRT puts y before x."""
    return np.column_stack([labels[0], scores[0], boxes[0][:, [1, 0, 3, 2]]])[: int(count[0])]
