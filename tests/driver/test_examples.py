import gzip
import re
import subprocess
import sys
from pathlib import Path

import onnx
from PIL import Image
from support import models, need_program, normal

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_the_digits_example_learns_and_links_into_c(tmp_path):
    printed = subprocess.check_output([sys.executable, EXAMPLES / "digits.py"], cwd=tmp_path, text=True)
    assert int(re.search(r"reads (\d+) of 500", printed)[1]) >= 480
    build = tmp_path / "build/digits"
    link = [EXAMPLES / "digits.c", "-I", build, build / "libdigits.a", "-lm", "-lpthread", "-o", tmp_path / "read"]
    subprocess.run([need_program("cc"), *link], check=True)
    assert subprocess.check_output([tmp_path / "read"], input=(build / "seven.raw").read_bytes()) == b"7\n"


def test_mnist_is_learned_from_scratch_in_python_and_in_c(tmp_path):
    data, build = models() / "inputs_mnist", tmp_path / "build/learner"
    from_python = subprocess.check_output([sys.executable, EXAMPLES / "train_digits.py", data], cwd=tmp_path)
    link = [EXAMPLES / "train_digits.c", "-I", build, build / "liblearner.a", "-lm", "-lpthread", "-o", build / "learn"]
    subprocess.run([need_program("cc"), *link], check=True)
    files = b"".join(gzip.decompress(path.read_bytes()) for path in sorted(data.glob("*.gz")))
    for printed in (from_python, subprocess.check_output([build / "learn"], input=files)):
        assert int(re.search(rb"reads (\d+) of 2000", printed)[1]) >= 1920


def test_an_imported_models_head_is_retrained_on_a_folder_of_images(tmp_path):
    graph = """<ir_version: 8, opset_import: ["": 17]> g (float[1, 3, 224, 224] x) => (float[1, 9] y) {
        c = Conv<strides = [8, 8]>(x, kernel)  r = Relu(c)  p = GlobalAveragePool(r)  f = Flatten(p)  y = Gemm(f, head)
    }"""
    model = onnx.parser.parse_model(graph)
    for name, shape in (("kernel", (16, 3, 1, 1)), ("head", (16, 9))):
        model.graph.initializer.append(onnx.numpy_helper.from_array(normal(*shape), name))
    onnx.save(model, tmp_path / "model.onnx")
    for colour in ("red", "green", "blue"):
        (folder := tmp_path / "photos" / colour).mkdir(parents=True)
        for side in range(20, 25):
            Image.new("RGB", (side, side), colour).save(folder / f"{side}.png")
    command = [sys.executable, EXAMPLES / "retrain_head.py", "model.onnx", "photos"]
    assert "names 3 of 3 new photos rightly" in subprocess.check_output(command, cwd=tmp_path, text=True)
