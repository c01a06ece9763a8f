"""Gives an imported ImageNet classifier, such as MobileNetV2, a new last layer, and trains that on your own photos.

    python examples/retrain_head.py mobilenetv2.onnx PHOTOS

PHOTOS has a folder of images for each class. One photo in five is kept back to test with. The result is an ordinary
library, build/retrained. `python benchmarks/export_models.py FOLDER mobilenetv2` makes the model file.
"""

import sys
from pathlib import Path

import numpy as np

import netkiln as nk

BATCH, EPOCHS, IMAGE = 8, 5, (3, 224, 224)
MEAN, DEVIATION = 255 * np.array([0.485, 0.456, 0.406]), 255 * np.array([0.229, 0.224, 0.225])


def with_new_head(model: str, name: str, batch: int, classes: int) -> nk.Network:
    (image,) = nk.read(model).inputs
    net = nk.read(model, shapes={image: (batch, *IMAGE)})
    features = next(layer for layer in reversed(net.layers()) if layer.layer.kind in ("dense", "matmul")).inputs[0]
    head = nk.dense(features, np.zeros((classes, features.type.size // batch)), np.zeros(classes), name="new_head")
    net = net.copy({"new_head": head})
    net.name = name
    return net


def read(paths: np.ndarray) -> np.ndarray:
    return np.stack([nk.read_photo(path, IMAGE, mean=MEAN, scale=1 / DEVIATION) for path in paths])


def main(model: str, photos: str) -> None:
    paths = np.array(sorted(path for path in Path(photos).glob("[!.]*/[!.]*") if path.is_file()))
    classes, labels = np.unique([path.parent.name for path in paths], return_inverse=True)
    if len(classes) < 2:
        sys.exit(f"{photos} needs a folder of images for each of two or more classes")
    random = np.random.default_rng(0)
    kept_back, learned = np.split(random.permutation(len(paths)), [len(paths) // 5])

    net = with_new_head(model, "retrainer", BATCH, len(classes))
    trainer = nk.load(nk.compile(net, memory="train", loss="cross_entropy", trainable=["new_head"]))
    for epoch in range(EPOCHS):
        batches = np.resize(random.permutation(learned), (-(-len(learned) // BATCH), BATCH))
        losses = [trainer.train_step(read(paths[b]), labels[b], learning_rate=0.005, momentum=0.9) for b in batches]
        print(f"Epoch {epoch + 1}: loss {np.mean(losses):.3f}")

    folder = nk.compile(nk.with_weights(with_new_head(model, "retrained", 1, len(classes)), trainer.weights()))
    classifier = nk.load(folder)
    right = sum(classifier(read(paths[[i]])).argmax() == labels[i] for i in kept_back)
    print(f"{folder} names {right} of {len(kept_back)} new photos rightly, among {', '.join(classes)}")


if __name__ == "__main__":
    try:
        main(*sys.argv[1:]) if len(sys.argv) == 3 else sys.exit(__doc__)
    except nk.NetkilnError as error:
        sys.exit(str(error))
