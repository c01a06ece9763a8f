"""Published models match ONNX Runtime, and find what they are known to find."""

import numpy as np
import pytest
from PIL import Image
from support import models


def batch(pixels):
    return np.asarray(pixels, "float32").transpose(2, 0, 1)[None].copy()


def astronaut(width, height):
    cv2 = pytest.importorskip("cv2")
    return batch(
        cv2.resize(np.asarray(Image.open(models() / "inputs_photos/astronaut.png").convert("RGB")), (width, height))
    )


@pytest.mark.parametrize("decodes", [True, False])
def test_ultraface(verified, decodes):
    path = models() / f"onnx_ultraface_rfb/version-RFB-320{'' if decodes else '_without_postprocessing'}.onnx"
    scores, boxes = verified(path, {"input": (astronaut(320, 240) - 127) / 128}).values()
    assert scores[0, :, 1].argmax() == 3737
    assert scores[0, 3737, 1] > 0.99
    if decodes:
        np.testing.assert_allclose(boxes[0, 3737], (0.350, 0.123, 0.526, 0.339), atol=1e-3)


@pytest.mark.parametrize("file", ["yunet_n_320_320.onnx", "yunet_n_dynamic.onnx"])
def test_yunet(verified, file):
    outputs = verified(models() / "onnx_yunet" / file, {"input": astronaut(320, 320)[:, ::-1].copy()})
    scores = np.sqrt(outputs["cls_16"] * outputs["obj_16"])
    assert (scores.argmax(), scores.max()) == (87, pytest.approx(0.937, abs=1e-3))


def test_text_detection(verified):
    page = Image.new("RGB", (320, 160), "white")
    page.paste(Image.open(models() / "inputs_photos/text_line.png"), (0, 56))
    (heat,) = verified(models() / "onnx_ppocr_det/ch_PP-OCRv4_det_infer.onnx", {"x": batch(page) / 127.5 - 1}).values()
    rows, columns = np.nonzero(heat[0, 0] > 0.3)
    assert (rows.min(), rows.max(), columns.min(), columns.max()) == (73, 87, 20, 228)
