"""The networks that the benchmarks run."""

from typing import NamedTuple


class Export(NamedTuple):
    library: str
    architecture: str
    shape: tuple[int, ...] = (1, 3, 224, 224)
    pretrained: bool = False


CLASSIC = {
    "resnet18": Export("timm", "resnet18.a1_in1k", pretrained=True),
    "resnet50": Export("timm", "resnet50.a1_in1k", pretrained=True),
    "mobilenetv1": Export("timm", "mobilenetv1_100"),
    "mobilenetv2": Export("timm", "mobilenetv2_100.ra_in1k", pretrained=True),
    "mobilenetv3_small": Export("timm", "mobilenetv3_small_100"),
    "efficientnet_b0": Export("timm", "efficientnet_b0"),
    "squeezenet1_1": Export("torchvision", "squeezenet1_1"),
    "shufflenetv2": Export("torchvision", "shufflenet_v2_x1_0"),
}


class Edge(NamedTuple):
    """A published model, by its path in a folder of them. `twins` hold the same model in other formats."""

    file: str
    twins: tuple[str, ...] = ()
    shapes: dict[str, tuple[int, ...]] | None = None


EDGE = {
    "ultraface": Edge(
        "onnx_ultraface_rfb/version-RFB-320_without_postprocessing.onnx",
        ("ncnn_ultraface_rfb/RFB-320.param", "caffe_ultraface_rfb/RFB-320.prototxt"),
    ),
    "yunet": Edge("onnx_yunet/yunet_n_320_320.onnx"),
    "ppocr_det": Edge("onnx_ppocr_det/ch_PP-OCRv4_det_infer.onnx", shapes={"x": (1, 3, 320, 320)}),
    "qr_detect": Edge(
        "ncnn_wechat_qr_detect/detect.param", ("caffe_wechat_qr_detect/detect.prototxt",), {"data": (1, 384, 384)}
    ),
    "squeezenet": Edge("ncnn_squeezenet/squeezenet_v1.1.param"),
    "blazeface": Edge("tflite_blazeface/face_detection_short_range.tflite"),
    "wake_words": Edge("tflite_tiny_vww/vww_96_float.tflite"),
}

# Timed only to report: no schedule is tuned on these.
HELD_OUT = {
    "resnet34_160": Export("timm", "resnet34", (1, 3, 160, 160)),
    "resnet18_batch4": Export("timm", "resnet18", (4, 3, 128, 128)),
    "mnasnet_256": Export("timm", "mnasnet_100", (1, 3, 256, 256)),
    "mobilenetv3_large_odd": Export("timm", "mobilenetv3_large_100", (1, 3, 199, 301)),
    "efficientnet_lite0_batch2": Export("timm", "efficientnet_lite0", (2, 3, 192, 192)),
    "lcnet_100": Export("timm", "lcnet_100"),
    "googlenet": Export("torchvision", "googlenet"),
    "dla34_192": Export("timm", "dla34", (1, 3, 192, 192)),
    "regnetx_008": Export("timm", "regnetx_008"),
    "tinynet_b": Export("timm", "tinynet_b", (1, 3, 188, 188)),
    "mobilenetv4_small": Export("timm", "mobilenetv4_conv_small"),
    "mobilevit_xxs": Export("timm", "mobilevit_xxs", (1, 3, 256, 256)),
}


class Quantized(NamedTuple):
    """An int8 model and its float original, by their paths. A photo is its input, or noise if it has no `mean`."""

    file: str
    float_file: str | None = None
    mean: float | None = None
    bgr: bool = False
    shapes: dict[str, tuple[int, ...]] | None = None


INT8_CLASSIC = ("resnet18", "mobilenetv2")
INT8_EDGE = {
    # On noise: on the photo, ncnn's own two sets of kernels differ by more than a benchmark allows.
    "ultraface": Quantized(
        "derived_ncnn_slim_int8/slim_320_int8.param",
        "ncnn_ultraface_slim/slim_320.param",
        shapes={"input": (3, 240, 320)},
    ),
    "yunet": Quantized("derived_onnx_yunet_qdq/yunet_n_320_320_qdq.onnx", EDGE["yunet"].file, mean=0, bgr=True),
    "wake_words": Quantized("tflite_tiny_vww/vww_96_int8.tflite", EDGE["wake_words"].file, mean=128),
    "keywords": Quantized("tflite_tiny_kws/kws_ref_model.tflite"),
}
