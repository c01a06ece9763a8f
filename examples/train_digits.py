"""Learns MNIST from scratch on 8,000 of its test digits, and reads the other 2,000. C can then do the same.

python examples/train_digits.py FOLDER      # it holds t10k-images-idx3-ubyte.gz and t10k-labels-idx1-ubyte.gz
cc -O2 examples/train_digits.c -Ibuild/learner build/learner/liblearner.a -lm -lpthread -o build/learn
gunzip -c FOLDER/t10k-images-idx3-ubyte.gz FOLDER/t10k-labels-idx1-ubyte.gz | build/learn
"""

import gzip
import sys
import time
from pathlib import Path

import numpy as np

import netkiln as nk

BATCH, LEARNED, EPOCHS = 32, 8000, 3


def network(name: str, batch: int) -> nk.Network:
    random = np.random.default_rng(0)

    def untrained(outputs: int, *inputs: int) -> tuple[np.ndarray, np.ndarray]:
        return random.normal(0, np.prod(inputs) ** -0.5, (outputs, *inputs)), np.zeros(outputs)

    net = nk.Network(name)
    x = net.input("image", (batch, 1, 28, 28))
    x = nk.max_pool(nk.conv(x, *untrained(32, 1, 3, 3), activation="relu", name="conv1"), 2)
    x = nk.max_pool(nk.conv(x, *untrained(64, 32, 3, 3), activation="relu", name="conv2"), 2)
    net.output("logits", nk.dense(x, *untrained(10, 64 * 5 * 5)))
    return net


def read_digits(folder: Path) -> tuple[np.ndarray, np.ndarray]:
    images, labels = (
        np.frombuffer(gzip.decompress((folder / f"t10k-{name}-ubyte.gz").read_bytes()), "uint8", offset=header)
        for name, header in (("images-idx3", 16), ("labels-idx1", 8))
    )
    return images.reshape(-1, 1, 28, 28) / np.float32(255), labels


def main(folder: Path) -> None:
    images, labels = read_digits(folder)
    trainer = nk.load(nk.compile(network("learner", BATCH), memory="train", loss="cross_entropy"))
    for epoch in range(EPOCHS):
        start, batches = time.perf_counter(), np.random.default_rng(epoch).permutation(LEARNED).reshape(-1, BATCH)
        rate = 0.04 / 2**epoch
        losses = [trainer.train_step(images[b], labels[b], learning_rate=rate, momentum=0.9) for b in batches]
        print(f"Epoch {epoch + 1}: loss {np.mean(losses):.3f}, {time.perf_counter() - start:.1f} s")
    trainer.save("build/learner.safetensors")

    reader = nk.load(nk.compile(nk.with_weights(network("reader", 1), "build/learner.safetensors"), max_batch=2000))
    right = (reader(images[LEARNED:]).argmax(1) == labels[LEARNED:]).sum()
    print(f"It reads {right} of {len(labels) - LEARNED} new digits rightly")


if __name__ == "__main__":
    main(Path(sys.argv[1])) if len(sys.argv) == 2 else sys.exit(__doc__)
