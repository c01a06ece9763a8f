"""OpenCV 4's dnn module, the only maintained engine that reads Caffe."""

from dataclasses import replace
from pathlib import Path

from netkiln.engines.base import Engine, Job, feeds, paired
from netkiln.files import beside
from netkiln.targets.runners import Array


class OpenCv(Engine):
    module = "cv2"
    package = "'opencv-python-headless<5'"
    suffixes = (".prototxt",)

    def __init__(self, job: Job) -> None:
        cv2 = self.library()
        cv2.setNumThreads(job.threads)
        self.net = cv2.dnn.readNetFromCaffe(str(job.path), str(beside(job.path, ".caffemodel")))
        self.inputs, self.layers = feeds(job, list(job.inputs)), job.outputs
        if not set(job.outputs) <= set(self.net.getUnconnectedOutLayersNames()):
            writers = _last_writers(job.path)
            self.layers = [writers[blob] for blob in paired(job.outputs, list(writers))]

    def run(self) -> list[Array]:
        for name, array in self.inputs.items():
            self.net.setInput(array, name)
        return list(self.net.forward(self.layers))

    @classmethod
    def trace(cls, job: Job) -> dict[str, Array]:
        writers = _last_writers(job.path)
        blobs = [name for name in job.outputs if name in writers]
        engine = cls(replace(job, outputs=blobs))
        engine.net.enableFusion(False)
        return dict(zip(blobs, engine.run(), strict=True))


def _last_writers(prototxt: Path) -> dict[str, str]:
    """OpenCV knows a result by its layer's name, where Caffe and netkiln use the blob's."""
    from netkiln.dsl.importers.caffe.prototxt import read_prototxt

    text = read_prototxt(prototxt)
    layers = [layer for layer in (*text.get("layers", ()), *text.get("layer", ())) if "bottom" in layer]
    return {layer["top"][0]: layer["name"][0] for layer in layers if len(layer.get("top", ())) == 1}
