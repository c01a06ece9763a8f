"""Quantised layers of every kind side by side in one network, each with its result from NumPy in float64."""

from functools import cache

import numpy as np
import reference

import netkiln as nk

SCALE = 0.037


class Cases:
    """Each case reads integers and gives integers, whose scale covers most of the exact result."""

    def __init__(self):
        self.net, self.inputs, self.expected = nk.Network("integers"), {}, {}
        self.random = np.random.default_rng(0)

    def integers(self, shape, dtype="int8"):
        """A fifth of them are the extremes, which are what a saturating instruction gets wrong."""
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        margin = (high - low) // 8
        return self.random.integers(low - margin, high + margin, shape).clip(low, high).astype(dtype)

    def input(self, shape, zero=-7, dtype="int8", scale=SCALE):
        """A dequantised input, and its values."""
        values = self.inputs[name := f"x{len(self.inputs)}"] = self.integers(shape, dtype)
        along = np.reshape(scale, (-1, 1, 1)) if np.ndim(scale) else scale
        return nk.dequantize_linear(self.net.input(name, shape, dtype), scale, zero), (values - float(zero)) * along

    def parameters(self, shape, zero=0, dtype="int8", step=SCALE):
        """Dequantised weights and bias, and their values."""
        weights, scales = self.integers(shape, dtype), self.random.uniform(0.002, 0.004, shape[0])
        bias = self.random.integers(-20000, 20000, shape[0], "int32")
        return (
            nk.dequantize_linear(self.net.constant(weights), scales, zero, axis=0),
            nk.dequantize_linear(self.net.constant(bias), scales * step, axis=0),
        ), ((weights - float(zero)) * scales.reshape(-1, *[1] * (len(shape) - 1)), bias * scales * step)

    def add(self, name, y, exact, zero=5, dtype="int8"):
        scale, limits = abs(exact).max() / 150, np.iinfo(dtype)
        self.expected[name] = (exact / scale + zero).clip(limits.min, limits.max)
        self.net.output(name, nk.quantize_linear(y, scale, zero, dtype))

    def conv(self, name, x, shape, zero=0, dtype="int8", padding=0, **options):
        parameters, exact = self.parameters(shape, zero, dtype)
        y = nk.conv(x[0], *parameters, padding=padding, **options)
        self.add(name, y, reference.conv(x[1], *exact, pads=padding, **options))

    def check(self, outputs):
        """A right rounding is within half a step of the exact value, and float32 scales add a trace to that."""
        for name, exact in self.expected.items():
            np.testing.assert_allclose(outputs[name], exact, rtol=0, atol=0.501, err_msg=name)


@cache
def layers():
    cases = Cases()
    image = cases.input((1, 24, 9, 7))
    cases.conv("padded", image, (19, 24, 3, 3), padding=1)
    cases.conv("pointwise", image, (40, 24, 1, 1))
    cases.conv("depthwise", image, (24, 1, 3, 3), padding=1, stride=2, groups=24)
    cases.conv("grouped", image, (32, 12, 3, 3), padding=2, dilation=2, groups=2)
    cases.conv("odd groups", image, (8, 6, 1, 1), groups=4)
    cases.conv("unsigned weights", cases.input((1, 8, 6, 6), 120, "uint8"), (16, 8, 3, 3), 101, "uint8", padding=1)
    cases.conv("first layer", cases.input((2, 3, 21, 18), -128), (8, 3, 5, 5), padding=2, stride=2)
    cases.conv("odd depth", cases.input((1, 13, 5, 5), 0, "uint8"), (1, 13, 3, 3), padding=1)
    cases.conv("deep window", cases.input((1, 64, 12, 14), -128), (32, 64, 3, 3), padding=1)

    x, exact = cases.input((1, 12, 5, 5), 0, scale=np.repeat([0.01, 0.03, 0.09], 4))
    (weights, _), (filters, _) = cases.parameters((6, 4, 1, 1))
    y = nk.conv(x, weights, bias := np.arange(6.0), groups=3, activation="relu6")
    cases.add("scale per group", y, reference.conv(exact, filters, bias, groups=3).clip(0, 6))

    for name, (x, exact), axis in (("dense", image, 1), ("rows", cases.input((2, 5, 30)), 2)):
        rows = exact.reshape(*exact.shape[:axis], -1)
        parameters, (weights, bias) = cases.parameters((21, rows.shape[-1]))
        cases.add(name, nk.dense(x, *parameters, axis=axis), rows @ weights.T + bias)
    (a, left), (b, right) = cases.input((2, 5, 300)), cases.input((2, 300, 9), 200, "uint8")
    cases.add("matmul", a @ b, left @ right)

    (x, exact), (other, beside) = image, cases.input((1, 24, 9, 7), 31, "uint8", 0.05)
    cases.add("add", nk.relu(x + other), np.maximum(exact + beside, 0), 0, "uint8")
    cases.add("multiply", x * other, exact * beside)
    cases.add("concat", nk.concat([x, other]), np.concatenate([exact, beside], 1))
    cases.add("hard swish", nk.hard_swish(x), exact * (exact / 6 + 0.5).clip(0, 1))
    cases.add("sigmoid", nk.sigmoid(x), reference.sigmoid(exact))
    cases.add("max pool", nk.max_pool(x, 3, stride=2), reference.max_pool(exact, (3, 3), 2))
    means = reference.average_pool(exact, (3, 3), 1, 1, count_padding=True)
    cases.add("average pool", nk.average_pool(x, 3, stride=1, padding=1, count_padding=True), means)
    cases.add("global pool", nk.global_average_pool(x), exact.mean((2, 3), keepdims=True))
    cases.add("mean", nk.reduce_mean(x, 1), exact.mean(1))
    cases.add("softmax", nk.softmax(x, 1), reference.softmax(exact, 1))
    cases.add("nearest", nk.resize(x, (18, 14)), exact.repeat(2, 2).repeat(2, 3))
    rows, columns = (np.array([np.interp(np.linspace(0, n - 1, 11), range(n), e) for e in np.eye(n)]) for n in (9, 7))
    linear = nk.resize(x, (11, 11), mode="linear", coordinates="align_corners")
    cases.add("linear", linear, rows.T @ exact @ columns)
    return cases


def blocks():
    """An inverted residual and a pool after it, which share kernels. Its input is float."""
    cases = Cases()
    cases.inputs["image"] = cases.random.uniform(-4, 4, (1, 3, 38, 34)).astype("float32")

    def stored(x, scale, zero):
        return nk.dequantize_linear(nk.quantize_linear(x, scale, zero), scale, zero)

    def layer(x, shape, step, **options):
        return nk.conv(x, *cases.parameters(shape, step=step)[0], padding="same", **options)

    x = stored(cases.net.input("image", (1, 3, 38, 34)), SCALE, 3)
    x = stored(layer(x, (16, 3, 3, 3), SCALE, stride=2), 0.09, -11)
    y = stored(layer(x, (48, 16, 1, 1), 0.09, activation="relu6"), 0.02, -128)
    y = stored(layer(y, (48, 1, 3, 3), 0.02, groups=48, activation="relu"), 0.03, -128)
    y = stored(layer(y, (16, 48, 1, 1), 0.03), 0.06, 9)
    weights = cases.parameters((8, 16, 1, 1))[0][0]  # a float result shows even a last bit that a fused add changes
    cases.net.output("head", nk.conv(x, weights, cases.random.standard_normal(8)))
    cases.net.output("block", nk.quantize_linear(nk.max_pool(x + y, 2), 0.12, -20))
    return cases
