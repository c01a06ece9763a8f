"""Times decoding and selection alone, as the number of scores above the threshold grows."""

import tempfile

import numpy as np

import netkiln as nk

#: Priors, classes and top_k.
HEADS = [(4420, 2, 200), (1917, 91, 100), (8732, 21, 200)]
THRESHOLD = 0.01


def main() -> None:
    rng = np.random.default_rng(0)
    for count, classes, top_k in HEADS:
        centers, halves = rng.random((count, 2)), rng.uniform(0.03, 0.13, (count, 2))
        net = nk.Network("head")
        boxes = nk.decode_boxes(net.input("offsets", (1, count, 4)), np.hstack([centers - halves, centers + halves]))
        scores = net.input("scores", (1, count, classes))
        net.output("found", nk.detect(boxes, scores, score_threshold=THRESHOLD, top_k=top_k))
        with tempfile.TemporaryDirectory() as folder:
            model = nk.load(nk.compile(net, out=folder), threads=1)
            for passing in (20, 4000, count * classes):
                passes = rng.permutation(count * classes).reshape(scores.shape) < passing
                inputs = {
                    "offsets": rng.standard_normal(boxes.shape, np.float32),
                    "scores": np.where(passes, rng.uniform(THRESHOLD, 1, scores.shape), 0).astype(np.float32),
                }
                seconds = min(sum(model.time_steps(inputs)) for _ in range(200))
                print(f"{count} priors, {classes} classes, top {top_k}, {passing} pass: {seconds * 1e6:.1f} us")


if __name__ == "__main__":
    main()
