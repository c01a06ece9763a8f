"""The networks and data that both engines train. Each network is written once, over an engine's `layers`."""

import numpy as np

BATCH = 32
SETTINGS = {"learning_rate": 0.01, "momentum": 0.9, "weight_decay": 5e-4}


def mnist(layers, x):
    """Keras's MNIST example, without dropout."""
    for number, channels in enumerate((32, 64)):
        x = layers.max_pool(layers.relu(layers.conv(f"conv{number}", x, channels, 3, bias=True)), 2)
    return layers.dense("logits", x, 10)


def resnet8(layers, x):
    """MLPerf Tiny's CIFAR-10 network, with frozen batch-norm statistics."""

    def conv_norm(name, x, channels, stride=1):
        return layers.norm(f"{name}_norm", layers.conv(name, x, channels, 3, stride, padding=1))

    x = layers.relu(conv_norm("stem", x, 16))
    for block, (channels, stride) in enumerate([(16, 1), (32, 2), (64, 2)]):
        y = conv_norm(f"second{block}", layers.relu(conv_norm(f"first{block}", x, channels, stride)), channels)
        x = layers.relu(y + (x if stride == 1 else layers.conv(f"skip{block}", x, channels, 1, stride, bias=True)))
    return layers.dense("logits", layers.mean_pool(x), 10)


def assorted(layers, x):
    """For comparing results only: the kinds of layer that the other two lack."""
    x = layers.leaky_relu(layers.conv("dilated", x, 12, 3, padding=2, dilation=2, bias=True))
    x = layers.max_pool(x, 3, stride=2, padding=1)
    left = layers.silu(layers.conv("grouped", x, 24, 3, 2, padding=1, groups=3, bias=True))
    right = layers.relu6(layers.norm("norm", layers.conv("depthwise", x, 12, 5, 2, padding=2, groups=12)))
    x = layers.concat([left, right])
    x = x * layers.sigmoid(layers.conv("gate", layers.mean_pool(x), 36, 1, bias=True))
    for _ in range(2):
        x = layers.gelu(layers.conv("shared", x, 36, 3, padding=1, bias=True))
    return layers.dense("logits", layers.tanh(layers.dense("hidden", layers.average_pool(x, 2), 20)), 10)


NETWORKS = {"mnist": (mnist, (1, 28, 28)), "resnet8": (resnet8, (3, 32, 32)), "assorted": (assorted, (3, 16, 16))}


def initial(name, *shape):
    """Values that depend only on the name and shape: He's for weights, and near 1 or 0 for a norm's or a bias."""
    values = np.random.default_rng(list(name.encode())).standard_normal(shape, "float32")
    if len(shape) > 1:
        return values * float(np.sqrt(2 / np.prod(shape[1:])))
    return values / 10 + name.endswith(("weights", "variance"))


def batches(network, count):
    random, shape = np.random.default_rng(0), (BATCH, *NETWORKS[network][1])
    return [(random.standard_normal(shape, "float32"), random.integers(10, size=BATCH)) for _ in range(count)]
