import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import assert_matches, models, run

import netkiln as nk

EXAMPLE = Path(__file__).parents[3] / "examples" / "detect.py"


def test_decoding_and_suppression_appended_to_ultraface():
    onnxruntime, cv2 = pytest.importorskip("onnxruntime"), pytest.importorskip("cv2")
    folder = models() / "onnx_ultraface_rfb"
    net = nk.read(folder / "version-RFB-320_without_postprocessing.onnx")
    image, levels = net["input"], {8: [10, 16, 24], 16: [32, 48], 32: [64, 96], 64: [128, 192, 256]}
    grids = [nk.prior_boxes(image[..., ::step, ::step], image, sizes)[0] for step, sizes in levels.items()]
    priors = nk.concat([nk.reshape(grid, (-1, 4)) for grid in grids], axis=0)
    boxes = nk.decode_boxes(net["boxes"], priors)
    net.output("faces", nk.detect(boxes, net["scores"], score_threshold=0.01, iou_threshold=0.3, top_k=20))

    photo = Image.open(models() / "inputs_photos" / "astronaut.png").convert("RGB").resize((320, 240), Image.BILINEAR)
    inputs = {"input": (np.float32(photo).transpose(2, 0, 1)[None] - 127) / 128}
    faces = run(net, inputs)["faces"][0]

    # The model's other file decodes the boxes itself.
    (scores,), (corners,) = onnxruntime.InferenceSession(folder / "version-RFB-320.onnx").run(None, inputs)
    rectangles = np.concatenate([corners[:, :2], corners[:, 2:] - corners[:, :2]], 1)
    kept = cv2.dnn.NMSBoxes(rectangles.tolist(), scores[:, 1].tolist(), 0.01, 0.3)[:20]
    assert (scores[:, 1] > 0.01).sum() > 1000
    assert_matches(faces, np.column_stack([np.ones(20), scores[kept, 1], corners[kept]]))
    np.testing.assert_allclose(faces[0], (1, 1, 0.350, 0.123, 0.526, 0.339), atol=0.01)


def test_the_example_draws_a_face(tmp_path, monkeypatch, capsys):
    model = models() / "caffe_yufacedetect" / "yufacedetectnet-open-v1.prototxt"
    arguments = [EXAMPLE, model, models() / "inputs_photos" / "astronaut.png", tmp_path / "found.png"]
    monkeypatch.setattr(sys, "argv", list(map(str, arguments)))
    runpy.run_path(str(EXAMPLE), run_name="__main__")
    drawn = Image.open(tmp_path / "found.png")
    left, top, right, bottom = map(int, re.findall(r"\d+", capsys.readouterr().out.split("from")[1])[:4])
    opencv_box = (0.353, 0.098, 0.532, 0.344)
    np.testing.assert_allclose(np.divide((left, top, right, bottom), drawn.size * 2), opencv_box, atol=0.015)
    assert drawn.getpixel((left, top)) == drawn.getpixel((right, bottom)) == (0, 255, 0)
