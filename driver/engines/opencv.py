"""OpenCV 4's dnn module, the only maintained engine that reads Caffe."""

from netkiln.engines.base import Engine, Job, feeds, paired
from netkiln.targets.runners import Array


class OpenCv(Engine):
    module = "cv2"
    package = "'opencv-python-headless<5'"
    suffixes = (".prototxt",)

    def __init__(self, job: Job) -> None:
        cv2 = self.library()
        cv2.setNumThreads(job.threads)
        self.net = cv2.dnn.readNetFromCaffe(str(job.path), str(job.path.with_suffix(".caffemodel")))
        self.inputs = feeds(job, list(job.inputs))
        self.outputs = paired(job.outputs, self.net.getUnconnectedOutLayersNames())

    def run(self) -> list[Array]:
        for name, array in self.inputs.items():
            self.net.setInput(array, name)
        return list(self.net.forward(self.outputs))
