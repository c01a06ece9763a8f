import numpy as np
import pytest
from hypothesis import given, note
from hypothesis import strategies as st
from support import assert_matches, network, normal, run

import netkiln as nk

UNUSED = (-1, 0, 0, 0, 0, 0)


def assert_rows(actual, expected):
    """`expected` holds the rows that were found, in any order."""
    expected = np.reshape(expected, (-1, 6))
    expected = np.concatenate([expected[np.argsort(-expected[:, 1], kind="stable")], [UNUSED] * len(actual)])
    np.testing.assert_allclose(actual, expected[: len(actual)], rtol=0, atol=1e-5)


def with_variances(priors):
    variances = np.random.default_rng(1).uniform(0.05, 0.2, priors.shape).astype("float32")
    return variances, np.stack([priors.ravel(), variances.ravel()])


@pytest.mark.parametrize(
    ("count", "classes", "coding", "shared", "threshold", "per_class", "top_k"),
    [
        (4420, 2, "center_size", True, 0.01, 750, 200),
        (1917, 91, "center_size", True, 0.01, 3, 300),
        (200, 5, "corner", True, 0.9, 200, 100),
        (200, 3, "corner_size", False, 0.3, 40, 100),
    ],
)
def test_matches_opencv(opencv_layer, scene, count, classes, coding, shared, threshold, per_class, top_k):
    (priors, _), scores = scene(2, count, classes)
    offsets = normal(2, count, *([] if shared else [classes]), 4) / (10 if coding == "corner" else 1)
    variances, packed = with_variances(priors)

    def head(offsets, scores):
        boxes = nk.decode_boxes(offsets, priors, variances, coding=coding)
        options = {"score_threshold": threshold, "iou_threshold": 0.4, "candidates_per_class": per_class}
        return nk.detect(boxes, scores, top_k=top_k, **options)

    found = run(*network(head, offsets, scores))["y0"]
    if coding == "corner_size":  # OpenCV lacks this coding, which is CORNER with larger variances
        packed[1] *= np.tile(priors[:, 2:] - priors[:, :2], 2).ravel()
    text = f"""detection_output_param {{ num_classes: {classes} share_location: {str(shared).lower()}
        background_label_id: 0 nms_param {{ nms_threshold: 0.4 top_k: {per_class} }} keep_top_k: {top_k}
        code_type: {coding.upper().replace("CORNER_SIZE", "CORNER")} confidence_threshold: {threshold} }}"""
    for image in range(2):
        flat = [array[image].reshape(1, -1) for array in (offsets, scores)]
        rows = opencv_layer("DetectionOutput", text, *flat, packed[None])[0, 0, :, 1:]
        assert rows[0, 1] > 0
        assert_rows(found[image], rows[rows[:, 1] > 0])


def test_matches_ncnn(ncnn_layer, scene):
    (priors,), scores = scene(1, 1000, 21)
    scores /= scores.sum(2, keepdims=True)
    offsets, (variances, packed) = normal(1, 1000, 4), with_variances(priors)

    def head(offsets, scores):
        boxes = nk.decode_boxes(offsets, priors, variances)
        return nk.detect(boxes, scores, score_threshold=0.01, iou_threshold=0.2, candidates_per_class=100, top_k=150)

    expected = ncnn_layer("DetectionOutput", "0=21 1=0.2 2=100 3=150 4=0.01", offsets.ravel(), scores[0], packed)
    assert_rows(run(*network(head, offsets, scores))["y0"][0], expected)


def test_eta_matches_opencv(scene):
    cv2 = pytest.importorskip("cv2")
    boxes, scores = scene(1, 300, 2)
    net, options = nk.Network("eta"), {"score_threshold": 0.1, "iou_threshold": 0.9, "eta": 0.97}
    found = nk.detect(net.constant(boxes), net.constant(scores), background=None, top_k=400, **options).value[0]
    rectangles = np.concatenate([boxes[0, :, :2], boxes[0, :, 2:] - boxes[0, :, :2]], 1).tolist()
    kept = [cv2.dnn.NMSBoxes(rectangles, column.tolist(), *options.values()) for column in scores[0].T]
    assert_rows(found, [(label, scores[0, i, label], *boxes[0, i]) for label in (0, 1) for i in kept[label]])


@pytest.mark.parametrize("target", ["host", "opencl"])
def test_yolo_matches_ncnn(ncnn_layer, target):
    heads = [normal(2, 2 * 9, 5, 7), normal(2, 2 * 9, 10, 14)]
    anchors = [[(80, 60), (50, 120)], [(14, 10), (27, 43)]]

    def head(*heads):
        options = {"score_threshold": 0.4, "iou_threshold": 0.3, "top_k": 150, "first_label": 1}
        return nk.detect_yolo(heads, anchors, [32, 16], convention="ncnn", **options)

    found = run(*network(head, *heads), target=target)["y0"]
    text = "0=4 1=2 2=0.4 3=0.3 4=10.0,14.0,43.0,27.0,60.0,80.0,120.0,50.0 5=2.0,3.0,0.0,1.0 6=32.0,16.0"
    for image in range(2):
        expected = ncnn_layer("Yolov3DetectionOutput", text, *(array[image] for array in heads))
        assert 20 < len(expected) < 150
        assert_rows(found[image], expected)


def test_yolo_scores_as_darknet_does():
    head = np.float32([0, 0, 0, np.log(2), np.log(3), -1, 0]).reshape(1, 7, 1, 1)
    found = nk.detect_yolo([nk.Network("cell").constant(head)], [[(8, 4)]], [32], score_threshold=0.3, top_k=2)
    assert_rows(found.value[0], [(1, 0.75 * 0.5, 0.4375, 0.25, 0.5625, 0.75)])


def litert_postprocess(encodings, scores, anchors, options):
    """Runs TFLite_Detection_PostProcess, and gives its boxes, classes, scores and count."""
    interpreter = pytest.importorskip("ai_edge_litert.interpreter")
    import flatbuffers.flexbuffers
    from ai_edge_litert import schema_py_generated as schema

    def table(kind, **fields):
        record = getattr(schema, kind)()
        vars(record).update(fields)
        return record

    arrays, inputs, outputs = (encodings, scores, anchors), [0, 1, 2], [3, 4, 5, 6]
    tensors = [table("TensorT", shape=shape) for shape in [*(array.shape for array in arrays), *[()] * 4]]
    packed = list(flatbuffers.flexbuffers.Dumps(options))
    operator = table("OperatorT", inputs=inputs, outputs=outputs, customOptions=packed)
    custom = schema.BuiltinOperator.CUSTOM
    code = table(
        "OperatorCodeT", builtinCode=custom, deprecatedBuiltinCode=custom, customCode="TFLite_Detection_PostProcess"
    )
    graph = table("SubGraphT", tensors=tensors, inputs=inputs, outputs=outputs, operators=[operator])
    model = table("ModelT", version=3, operatorCodes=[code], subgraphs=[graph], buffers=[table("BufferT")])
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    engine = interpreter.Interpreter(model_content=bytes(builder.Output()))
    engine.allocate_tensors()
    for index, array in enumerate(arrays):
        engine.set_tensor(index, array)
    engine.invoke()
    return [engine.get_tensor(index)[0] for index in outputs]


@pytest.mark.parametrize(("regular", "classes_per_box"), [(True, 1), (False, 1), (False, 3)])
def test_matches_litert(scene, regular, classes_per_box):
    (corners,), scores = scene(1, 500, 11)
    anchors = np.concatenate([(corners[:, :2] + corners[:, 2:]) / 2, corners[:, 2:] - corners[:, :2]], 1)
    encodings, threshold = normal(1, 500, 6), float(np.sort(scores[0, :, 1:].max(1))[-45])

    def head(encodings, scores):
        priors = nk.box_corners(scores.network.constant(anchors))
        boxes = nk.decode_boxes(encodings[..., :4], priors, (1 / 10, 1 / 8, 1 / 5, 1 / 4), y_first=True)
        options = {"score_threshold": threshold, "iou_threshold": 0.3, "top_k": 50, "inclusive": True}
        if regular:
            return nk.detect(boxes, scores, kept_per_class=5, first_label=-1, **options)
        return nk.detect_best_class(boxes, scores[..., 1:], classes_per_box=classes_per_box, **options)

    (found,) = run(*network(head, encodings, scores))["y0"]
    options = {"y_scale": 10.0, "x_scale": 8.0, "h_scale": 5.0, "w_scale": 4.0, "num_classes": 10}
    options |= {"nms_score_threshold": threshold, "nms_iou_threshold": 0.3, "use_regular_nms": regular}
    options |= {"max_detections": 50, "detections_per_class": 5, "max_classes_per_detection": classes_per_box}
    boxes, labels, best, count = litert_postprocess(encodings, scores, anchors, options)
    used = int(count) * classes_per_box
    assert 10 < used < len(found)
    assert_matches(found[:used], np.column_stack([labels, best, boxes[:, [1, 0, 3, 2]]])[:used])
    assert (found[used:] == UNUSED).all()


def class_by_class(boxes, scores, *, score_threshold, iou_threshold, background, **limits):
    """The textbook algorithm, with ties going to the lower box and then the lower class."""
    rows, areas = [], (boxes[:, 2:] - boxes[:, :2]).prod(1)
    for label in set(range(scores.shape[1])) - {background}:
        order, kept = np.argsort(-scores[:, label], kind="stable"), []
        for i in order[scores[order, label] > score_threshold][: limits.get("candidates_per_class")]:
            sides = np.minimum(boxes[kept, 2:], boxes[i, 2:]) - np.maximum(boxes[kept, :2], boxes[i, :2])
            common = np.maximum(sides, 0).prod(1)
            kept += [] if (common / (areas[kept] + areas[i] - common) > iou_threshold).any() else [i]
        rows += [(i, label) for i in kept[: limits.get("kept_per_class")]]
    return [(label, scores[i, label], *boxes[i]) for i, label in sorted(rows)]


@given(seed=st.integers(0, 2**32))
def test_random_limits_and_ties(scene, seed):
    rng = np.random.default_rng(seed)
    count, classes, top_k = (int(rng.choice(n)) for n in ([1, 7, 16, 17, 129, 1000], [1, 2, 3, 20], [1, 8, 9, 300]))
    options = {
        "score_threshold": rng.choice([-1, 0, 0.5]),
        "iou_threshold": rng.choice([0, 0.25, 0.5, 1]),
        "background": rng.integers(classes) if classes > 1 and rng.random() < 0.7 else None,
        "candidates_per_class": rng.choice([None, 1, 30]),
        "kept_per_class": rng.choice([None, 2, 10]),
    }
    note(f"{count} boxes, {classes} classes, top {top_k}, {options}")
    boxes, scores = scene(2, count, classes, seed)
    scores = np.round(scores * 8) / 8
    found = run(*network(lambda b, s: nk.detect(b, s, top_k=top_k, **options), boxes, scores))["y0"]
    for image in range(2):
        assert_rows(found[image], class_by_class(boxes[image], scores[image], **options))


@pytest.mark.parametrize("target", ["host", "opencl"])
def test_nan_and_infinity_are_harmless(scene, tmp_path, target):
    boxes, scores = scene(1, 200, 3)
    options = {"score_threshold": 0.1, "iou_threshold": 0.3, "background": 0, "candidates_per_class": 50}
    net, _ = network(lambda b, s: [nk.detect(b, s, **options), nk.detect_best_class(b, s)], boxes, scores)
    model = nk.load(nk.compile(net, out=tmp_path, target=target))

    def found(boxes, scores):
        return model.run({"x0": boxes, "x1": scores})["y0"][0]

    assert (found(boxes, scores * np.nan) == UNUSED).all()
    for value in (np.nan, np.inf):  # such boxes overlap nothing
        assert (found(boxes * value, scores)[:, 0] > 0).all()
    holed = scores.copy()
    holed[0, ::3], holed[0, 1::7], holed[0, 2, 1] = np.nan, -np.nan, np.inf
    for case in (holed, scores):
        assert_rows(found(boxes, case), class_by_class(boxes[0], case[0], **options))


def test_only_the_boxes_that_are_visited_are_decoded():
    net = nk.Network("lazy")
    boxes = nk.decode_boxes(net.input("offsets", (1, 50, 4)), np.ones((50, 4)))
    net.output("found", nk.detect(boxes, net.input("scores", (1, 50, 2))))
    assert boxes not in net.layers()


@pytest.mark.parametrize("target", ["host", "opencl"])
def test_decoded_boxes(scene, target):
    ((priors,), _), offsets = scene(1, 37, 1), normal(2, 37, 4) * 3
    sizes = priors[:, 2:] - priors[:, :2]
    centers, halves = priors[:, :2] + sizes * (0.5 + 0.1 * offsets[..., :2]), sizes * np.exp(0.2 * offsets[..., 2:]) / 2
    expected = np.concatenate([centers - halves, centers + halves], 2)
    net, inputs = network(lambda x: [nk.decode_boxes(x, priors, clip=clip) for clip in (False, True)], offsets)
    outputs = run(net, inputs, target=target)
    assert_matches(outputs["y0"], expected)
    assert_matches(outputs["y1"], expected.clip(0, 1))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda b, s: nk.detect(b[0], s), r"boxes must be floats of shape \(batch, boxes, 4\)"),
        (lambda b, s: nk.detect(b, s[0]), r"scores must be floats of shape \(batch, boxes, classes\)"),
        (lambda b, s: nk.detect(b, nk.transpose(s, (0, 2, 1))), "not for 1 images of 10 boxes"),
        (lambda b, s: nk.detect(b, s[..., :1]), "background must be None"),
        (lambda b, s: nk.detect(b, s, top_k=-1), "top_k must be a positive integer"),
        (lambda b, s: nk.detect(b, s, iou_threshold=45), "iou_threshold must be from 0 to 1"),
        (lambda b, s: nk.detect(b, s, score_threshold=np.nan), "not a number"),
        (lambda b, s: nk.detect(b, s, eta=0), "eta must be"),
        (lambda b, s: nk.detect_best_class(b, s, classes_per_box=4), "only 3 classes"),
        (lambda b, s: nk.decode_boxes(b, np.ones((9, 4))), "do not fit"),
        (lambda b, s: nk.decode_boxes(s, np.ones((10, 3))), "rows of 4 floats"),
        (lambda b, s: nk.decode_boxes(b, np.ones((10, 4)), coding="polar"), "not one of center_size"),
        (lambda b, s: nk.detect_yolo([b[None]], [[(1, 1)]], [8]), "5 \\+ classes"),
    ],
)
def test_refusals(call, message):
    net = nk.Network("bad")
    with pytest.raises(nk.ShapeError, match=message):
        call(net.input("boxes", (1, 10, 4)), net.input("scores", (1, 10, 3)))
