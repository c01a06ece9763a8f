"""Times the `opencl` target against OpenCV 4's, on the same device, and checks both against ONNX Runtime.

python benchmarks/gpu_opencl.py MODEL.onnx ...
"""

import os
import sys
import tempfile
from pathlib import Path

import cv2
import numpy as np
import onnxruntime
from turns import HEADING, TOLERANCE, Contender, race

import netkiln as nk
from netkiln.targets.gpu.devices import chosen_opencl_device


def opencv(path: Path) -> Contender:
    net = cv2.dnn.readNetFromONNX(str(path))
    net.setPreferableTarget(cv2.dnn.DNN_TARGET_OPENCL)

    def run(image: np.ndarray) -> np.ndarray:
        net.setInput(image)
        return net.forward()

    return run


def compare(path: Path, folder: Path) -> bool:
    net = nk.read(path)
    ((name, port),) = net.inputs.items()
    image = np.random.default_rng(0).standard_normal(port.shape, np.float32)
    (expected,) = onnxruntime.InferenceSession(path).run(None, {name: image})
    contenders = {"OpenCV": opencv(path), "netkiln": nk.load(nk.compile(net, "opencl", folder / path.stem))}
    return race(path.stem, contenders, image, expected, seconds=2)["netkiln"] <= TOLERANCE


def main(paths: list[Path]) -> None:
    device = chosen_opencl_device() or sys.exit("there is no OpenCL device")
    # Unless told to, OpenCV uses only Intel's GPUs, and quietly runs on the CPU elsewhere.
    os.environ["OPENCV_DNN_OPENCL_ALLOW_ALL_DEVICES"] = "1"
    os.environ["OPENCV_OPENCL_DEVICE"] = f":{'CPU' if device.is_cpu else 'GPU'}:{device.name}"
    if cv2.ocl.Device.getDefault().name() != device.name:
        sys.exit(f"OpenCV cannot use {device.name}")
    print(f"{device.name}, OpenCV {cv2.__version__}\n\n{HEADING}")
    with tempfile.TemporaryDirectory() as folder:
        wrong = [path.stem for path in paths if not compare(path, Path(folder))]
    sys.exit(f"wrong results: {', '.join(wrong)}" if wrong else 0)


if __name__ == "__main__":
    main([Path(argument) for argument in sys.argv[1:]])
