"""netkiln's side of the comparison."""

import math
from functools import cache

from networks import BATCH, NETWORKS, SETTINGS, initial

import netkiln as nk

array = cache(initial)  # one array is one set of weights


class Layers:
    def __getattr__(self, name):
        return getattr(nk, name)

    def conv(self, name, x, channels, size, stride=1, *, bias=False, groups=1, **options):
        weights = self.constant(x, f"{name}.weights", channels, x.shape[1] // groups, size, size)
        offsets = self.constant(x, f"{name}.bias", channels) if bias else None
        return nk.conv(x, weights, offsets, stride=stride, groups=groups, **options)

    def dense(self, name, x, outputs):
        return nk.dense(
            x, array(f"{name}.weights", outputs, math.prod(x.shape[1:])), array(f"{name}.bias", outputs), name=name
        )

    def norm(self, name, x):
        parts = (array(f"{name}.{part}", x.shape[1]) for part in ("weights", "bias", "mean", "variance"))
        return nk.batch_norm(x, *parts, name=name)

    def mean_pool(self, x):
        return nk.global_average_pool(x)

    def constant(self, x, name, *shape):
        return x.network.constant(array(name, *shape), name=name)


def build(network, folder):
    function, shape = NETWORKS[network]
    net = nk.Network(network)
    net.output("logits", function(Layers(), net.input("image", (BATCH, *shape))))
    return nk.compile(net, out=folder, memory="train", loss="cross_entropy")


class Learner:
    def __init__(self, network, folder, threads):
        self.model = nk.load(folder, threads)

    def step(self, images, labels):
        return self.model.train_step(images, labels, **SETTINGS)

    def gradients(self, images, labels):
        self.model.accumulate(images, labels)
        return self.model.gradients()

    def weights(self):
        return self.model.weights()
