"""Types ResNet-18 in the DSL, gives it trained weights, compiles it, and names what a photo shows.

    pip install '.[examples]'
    python examples/classify.py [PHOTO]

The weights (47 MB) and the class names come from Hugging Face on the first run. The default photo ships with
scikit-image. The network is also a MODEL for the command line: `netkiln bench examples/classify.py:resnet18`.
"""

import json
import sys
import time
from importlib.resources import files
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download

import netkiln as nk

SHAPE = (1, 3, 224, 224)
MEAN, DEVIATION = 255 * np.array([0.485, 0.456, 0.406]), 255 * np.array([0.229, 0.224, 0.225])


def resnet18() -> nk.Network:
    weights = nk.load_safetensors(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))

    def conv_norm(x: nk.Tensor, conv: str, norm: str, stride: int = 1) -> nk.Tensor:
        kernel = weights[f"{conv}.weight"]
        x = nk.conv(x, kernel, stride=stride, padding=kernel.shape[-1] // 2, name=conv)
        statistics = (weights[f"{norm}.{part}"] for part in ("weight", "bias", "running_mean", "running_var"))
        return nk.batch_norm(x, *statistics, name=norm)

    def block(x: nk.Tensor, name: str, stride: int) -> nk.Tensor:
        y = nk.relu(conv_norm(x, f"{name}.conv1", f"{name}.bn1", stride))
        y = conv_norm(y, f"{name}.conv2", f"{name}.bn2")
        shortcut = conv_norm(x, f"{name}.downsample.0", f"{name}.downsample.1", stride) if stride > 1 else x
        return nk.relu(y + shortcut, name=name)

    net = nk.Network("resnet18")
    x = nk.relu(conv_norm(net.input("image", SHAPE), "conv1", "bn1", stride=2))
    x = nk.max_pool(x, 3, stride=2, padding=1)
    for stage in (1, 2, 3, 4):
        x = block(x, f"layer{stage}.0", stride=1 if stage == 1 else 2)
        x = block(x, f"layer{stage}.1", stride=1)
    logits = nk.dense(nk.global_average_pool(x), weights["fc.weight"], weights["fc.bias"], name="logits")
    net.output("scores", nk.softmax(logits))
    return net


def imagenet_labels() -> dict[str, str]:
    return json.loads(Path(hf_hub_download("microsoft/resnet-50", "config.json")).read_bytes())["id2label"]


def main(photo: str) -> None:
    image = nk.read_photo(photo, SHAPE, mean=MEAN, scale=1 / DEVIATION)
    net, labels = resnet18(), imagenet_labels()

    start = time.perf_counter()
    folder = nk.compile(net)
    print(f"Compiled {net.name} into {folder} in {time.perf_counter() - start:.1f} s")

    scores = nk.load(folder)(image)[0]
    print(f"{Path(photo).name} shows:")
    for index in np.argsort(-scores)[:5]:
        print(f"  {scores[index]:6.1%}  {labels[str(index)]}")

    (timed,) = nk.bench(folder, threads=1, seconds=1).entrants
    print(f"One run takes {timed.median * 1e3:.1f} ms on one thread, which is {timed.gflops:.0f} GFLOP/s")


if __name__ == "__main__":
    try:
        main(sys.argv[1] if len(sys.argv) > 1 else str(files("skimage") / "data" / "chelsea.png"))
    except nk.NetkilnError as error:
        sys.exit(str(error))
