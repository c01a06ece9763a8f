"""Random graphs of mixed layers, on random schedules and targets, against NumPy in float64.

`python tests/graphs.py FIRST COUNT [TARGET]` tries that many seeds; the tests try a few.
"""

import math
import platform
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import configurations
import numpy as np
import reference
from support import assert_matches, between_guard_pages

import netkiln as nk
from netkiln.compiler import build
from netkiln.schedules.alternatives import alternatives
from netkiln.schedules.plan import plan_network
from netkiln.targets.catalog import find_target

MOST_ELEMENTS = 60_000


def window(rng, x, values, others):
    if x.rank in (3, 4, 5) and x.shape[1] < 200:
        case = (configurations.conv if rng.random() < 0.8 else configurations.pool)(rng, x.shape)
        return case.layer(x), case.expected(values)


def same_size_conv(rng, x, values, others):
    """Keeps the map's size, so that residuals, concatenations and chains turn up."""
    if x.rank == 4 and x.shape[1] < 200:
        taps, groups = int(rng.choice([1, 3])), int(rng.choice([1, 1, x.shape[1]]))
        outputs = x.shape[1] if groups > 1 or rng.random() < 0.4 else int(rng.choice(configurations.CHANNELS))
        weights = rng.standard_normal((outputs, x.shape[1] // groups, taps, taps)).astype("float32")
        weights /= math.sqrt(weights[0].size)
        return nk.conv(x, weights, padding=taps // 2, groups=groups), reference.conv(
            values, weights, pads=taps // 2, groups=groups
        )


def dense(rng, x, values, others):
    if x.rank:
        case = configurations.dense(rng, x.shape)
        return case.layer(x) / math.sqrt(values.size), case.expected(values) / math.sqrt(values.size)


def activation(rng, x, values, others):
    options = [
        (nk.relu, np.maximum(values, 0)),
        (nk.tanh, np.tanh(values)),
        (nk.silu, values * reference.sigmoid(values)),
    ]
    function, result = options[rng.integers(len(options))]
    return function(x), result


def with_constant(rng, x, values, others):
    shape = [extent if rng.random() < 0.35 else 1 for extent in x.shape][rng.integers(x.rank + 1) :]
    constant = np.asarray(rng.standard_normal(shape), "float32")
    return (x * constant, values * constant) if rng.random() < 0.5 else (constant - x, constant - values)


def with_another(rng, x, values, others):
    for y, more in others:
        if y.rank <= x.rank and all(b in (1, a) for a, b in zip(x.shape[::-1], y.shape[::-1], strict=False)):
            return (y + x, more + values) if rng.random() < 0.7 else (x * nk.tanh(y), values * np.tanh(more))


def concat(rng, x, values, others):
    if x.rank:
        axis = min(1, x.rank - 1) if rng.random() < 0.6 else int(rng.integers(x.rank))
        rest = np.delete(x.shape, axis).tolist()
        parts = [pair for pair in others if pair[0].rank == x.rank and np.delete(pair[0].shape, axis).tolist() == rest]
        tensors, arrays = zip(*parts[:2], (x, values), strict=True)
        return nk.concat(tensors, axis), np.concatenate(arrays, axis)


def sliced(rng, x, values, others):
    key = tuple(
        slice(int(rng.integers(extent)), None, int(rng.choice([1, 1, 2, -1]))) if rng.random() < 0.4 else slice(None)
        for extent in x.shape
    )
    return x[key], values[key]


def transposed(rng, x, values, others):
    order = (
        [(0, 2, 3, 1), (0, 3, 1, 2)][rng.integers(2)] if x.rank == 4 and rng.random() < 0.6 else rng.permutation(x.rank)
    )
    return nk.transpose(x, list(order)), values.transpose(order)


def reshaped(rng, x, values, others):
    shape, axis = list(x.shape) or [1], int(rng.integers(max(x.rank, 1)))
    if rng.random() < 0.5 or x.rank > 4:
        shape[axis : axis + 2] = [math.prod(shape[axis : axis + 2])]
    else:
        factor = int(rng.choice([f for f in range(1, 9) if shape[axis] % f == 0]))
        shape[axis : axis + 1] = rng.permutation([factor, shape[axis] // factor]).tolist()
    return nk.reshape(x, shape), values.reshape(shape)


def folded(rng, x, values, others):
    if axes := tuple(axis for axis in range(x.rank) if rng.random() < 0.45):
        if rng.random() < 0.4:
            return nk.softmax(x, axes), reference.softmax(values, axes)
        name, keepdims = str(rng.choice(["mean", "max"])), bool(rng.random() < 0.7)
        return getattr(nk, f"reduce_{name}")(x, axes, keepdims=keepdims), getattr(values, name)(axes, keepdims=keepdims)


def product(rng, x, values, others):
    if x.rank > 1 and x.shape[-2] < 100:
        order = [*range(x.rank - 2), x.rank - 1, x.rank - 2]
        return x @ nk.transpose(x, order) / x.shape[-1], values @ values.transpose(order) / x.shape[-1]


def padded(rng, x, values, others):
    if x.rank:
        widths, mode = (
            rng.integers(3, size=(x.rank, 2)) * (rng.random((x.rank, 1)) < 0.5),
            str(rng.choice(["constant", "edge"])),
        )
        return nk.pad(x, widths.tolist(), mode), np.pad(values, widths, mode)


def resized(rng, x, values, others):
    if x.rank == 4:
        if rng.random() < 0.4:
            down, across = rng.integers(1, 4, 2).tolist()
            return nk.resize(x, scale=(down, across)), values.repeat(down, 2).repeat(across, 3)
        size = rng.integers(1, 40, 2).tolist()
        return nk.resize(x, size, mode="linear"), reference.linear_resize(values, size)


def spread(rng, x, values, others):
    if x.rank == 4 and x.shape[1] < 200:
        stride, taps = int(rng.integers(1, 4)), int(rng.integers(1, 5))
        weights = rng.standard_normal((x.shape[1], rng.choice(configurations.CHANNELS), taps, taps)).astype("float32")
        weights /= math.sqrt(x.shape[1])
        sparse = np.zeros((*x.shape[:2], *((extent - 1) * stride + 1 for extent in x.shape[2:])))
        sparse[..., ::stride, ::stride] = values
        turned = weights.swapaxes(0, 1)[..., ::-1, ::-1]
        return nk.conv_transpose(x, weights, stride=stride), reference.conv(sparse, turned, pads=taps - 1)


def mirrored(rng, x, values, others):
    if x.rank:
        widths = rng.integers(4, size=(x.rank, 2)) * (rng.random((x.rank, 1)) < 0.5)
        mode = str(rng.choice(["reflect", "symmetric", "wrap"]))
        return nk.pad(x, widths.tolist(), mode), np.pad(values, widths, mode)


def normalized(rng, x, values, others):
    if axes := tuple(axis for axis in range(x.rank) if rng.random() < 0.45):
        centred = values - values.mean(axes, keepdims=True)
        return nk.layer_norm(x, axes=axes, epsilon=0.1), centred / np.sqrt(values.var(axes, keepdims=True) + 0.1)


def gathered(rng, x, values, others):
    if x.rank:
        axis = int(rng.integers(x.rank))
        if rng.random() < 0.4:
            return nk.cumulative_sum(x, axis) / x.shape[axis], values.cumsum(axis) / x.shape[axis]
        indices = rng.integers(x.shape[axis], size=rng.integers(1, 20))
        return nk.gather(x, indices, axis), values.take(indices, axis)


def shuffled(rng, x, values, others):
    if x.rank == 4 and x.shape[1] % 4 == 0:
        n, c, h, w = x.shape
        if rng.random() < 0.5:
            return nk.channel_shuffle(x, 2), values.reshape(n, 2, -1, h, w).swapaxes(1, 2).reshape(x.shape)
        blocks = values.reshape(n, c // 4, 2, 2, h, w).transpose(0, 1, 4, 2, 5, 3)
        return nk.depth_to_space(x, 2, order="channels"), blocks.reshape(n, c // 4, 2 * h, 2 * w)


LAYERS = [window, *[same_size_conv] * 4, dense, activation, with_constant, with_another, with_another]
LAYERS += [concat, concat, sliced, transposed, reshaped, folded, product, padded]
#: Seeds from this one on draw from more layers. The tests name some earlier ones, whose graphs must not change.
LATER_SEEDS, MORE_LAYERS = 10_000, [*LAYERS, resized, spread, mirrored, normalized, gathered, shuffled]


#: And from this one on, they begin with long rows.
WIDE_SEEDS = 20_000


def wide_shape(rng):
    return (int(rng.choice([1, 1, 2])), int(rng.choice([1, 2, 3, 4, 12])), *rng.integers([1, 24], [8, 260]).tolist())


def random_graph(rng, layers, image_shape):
    """A network, its input, and the outputs that NumPy gives."""
    net = nk.Network("random")
    image = rng.standard_normal(image_shape(rng)).astype("float32")
    made = [(net.input("x", image.shape), image.astype("float64"))]
    for _ in range(rng.integers(4, 16)):
        x, values = made[-1] if rng.random() < 0.7 else made[rng.integers(len(made))]
        result = layers[rng.integers(len(layers))](rng, x, values, [made[i] for i in rng.permutation(len(made))])
        if result and result[1].size <= MOST_ELEMENTS:
            made.append((result[0], np.asarray(result[1])))
    chosen = [made[-1], *(pair for pair in made if rng.random() < (0.1 if pair[0].readers else 0.7))]
    for index, (tensor, _) in enumerate(chosen):
        net.output(f"y{index}", tensor)
    return net, image, [values for _, values in chosen]


def check_seed(seed, target=None):
    rng = np.random.default_rng(seed)
    image_shape = configurations.image_shape if seed < WIDE_SEEDS else wide_shape
    net, image, expected = random_graph(rng, LAYERS if seed < LATER_SEEDS else MORE_LAYERS, image_shape)
    native = ["host", "host", "x86-64-avx2", "x86-64-sse41"] if platform.machine() == "x86_64" else ["host"]
    plan = plan_network(net, find_target(target or str(rng.choice(native))), keep=rng.random() < 0.1)
    groups = []
    for group in plan.groups:
        options = [group.schedule, *(alternatives(plan, group)[:30] if rng.random() < 0.3 else [])]
        schedule = options[rng.integers(len(options))]
        groups.append(replace(group, schedule=replace(schedule, parallel=bool(rng.random() < 0.7))))
    with tempfile.TemporaryDirectory() as folder:
        build(replace(plan, groups=tuple(groups)), Path(folder))
        model = nk.load(folder, threads=int(rng.integers(1, 4)))
    model.run({"x": between_guard_pages(np.full_like(image, np.nan), at_end=False)})
    for (name, actual), wanted in zip(model.run({"x": between_guard_pages(image)}).items(), expected, strict=True):
        assert_matches(actual, wanted, f"seed {seed}, {name}")


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:3])
    failures = 0
    for seed in range(first, first + count):
        print(f"\r{seed}", end=" ", flush=True)
        try:
            check_seed(seed, *sys.argv[3:])
        except Exception as error:
            failures += 1
            print(type(error).__name__, " ".join(str(error).split())[:300])
    print(f"\n{count - failures} graphs right, {failures} wrong")
    sys.exit(failures > 0)
