"""Prints how a build's time and memory grow with the number of layers and with the size of the input.

python benchmarks/scaling.py
"""

import os
import resource
import tempfile
import time
from functools import partial

import numpy as np

import netkiln as nk
from netkiln.child import Child

#: The layers, whether each block has a width of its own, and the input's height and width.
CASES = [(200, False, 28, 28), (2000, False, 28, 28), (200, True, 28, 28), (2000, True, 28, 28)]
CASES += [(200, False, 224, 224), (200, False, 2160, 3840)]


def residual_network(layers: int, varies: bool, height: int, width: int) -> nk.Network:
    random, net = np.random.default_rng(0), nk.Network("scaling")
    x = net.input("x", (1, 16, height, width))
    for block in range(layers // 4):
        channels = 16 + block * varies
        y = nk.conv(x, random.standard_normal((channels, 16, 3, 3), "float32"), padding=1, activation="relu")
        x = x + nk.conv(y, random.standard_normal((16, channels, 1, 1), "float32"))
    net.output("y", x)
    return net


def build(net: nk.Network) -> str:
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["NETKILN_CACHE"], start = scratch, time.perf_counter()
        folder = nk.compile(net, out=f"{scratch}/build")
        seconds, peak = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
        return f"{nk.load(folder).manifest.weight_bytes / 1e6:.0f} | {seconds:.1f} | {peak / 1e6:.0f}"


if __name__ == "__main__":
    print("| layers | blocks | input | MB of weights | seconds | peak MB, without the workers |")
    print("|--:|---|---|--:|--:|--:|")
    for layers, varies, height, width in CASES:
        with Child(partial(residual_network, layers, varies, height, width)) as child:
            print(f"| {layers:,} | {'all different' if varies else 'alike'} | {width}x{height} | {child.call(build)} |")
