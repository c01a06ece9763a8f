"""Against ONNX Runtime, where the conformance cases are thin: constant weights, sizes that fill vectors, old opsets."""

import itertools
import platform

import numpy as np
import pytest
from support import need_program, normal, run

import netkiln as nk

COORDINATES = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "asymmetric", "align_corners"]


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_conv_transpose(graph, rank):
    rng = np.random.default_rng(rank)
    for _ in range(7):
        groups = int(rng.choice([1, 1, 2, 12]))
        inputs, outputs = (groups * int(rng.choice([1] if groups == 12 else [1, 4, 9])) for _ in range(2))
        kernel, strides, dilations = (rng.integers(1, top, rank).tolist() for top in (5, 4, 3))
        x = graph.input(normal(2, inputs, *rng.integers(5, 8, rank).tolist()))
        weights = normal(inputs, outputs // groups, *kernel)
        graph.node(
            "ConvTranspose",
            x,
            graph.input(weights) if rng.random() < 0.2 else weights,
            normal(outputs),
            group=groups,
            strides=strides,
            dilations=dilations,
            pads=rng.integers(0, 3, 2 * rank).tolist(),
            output_padding=rng.integers(0, strides).tolist(),
        )
    graph.check()


def test_conv_transpose_cases_that_engines_got_wrong(graph):
    x, weights = graph.input(normal(1, 8, 16, 16)), normal(8, 5, 3, 3)
    graph.node("ConvTranspose", x, normal(8, 4, 1, 1), group=2)
    doubled = graph.node("ConvTranspose", x, weights, strides=[2, 2], pads=[1] * 4, output_padding=[1, 1])
    same = graph.node("ConvTranspose", x, weights, auto_pad="SAME_UPPER")
    graph.node("ConvTranspose", x, weights, auto_pad="SAME_LOWER", strides=[2, 2])
    graph.node("ConvTranspose", x, weights, auto_pad="SAME_UPPER", strides=[2, 2])
    graph.node("ConvTranspose", x, weights, output_shape=[32, 30], strides=[2, 2])
    outputs = graph.check()
    assert (outputs[doubled].shape[2:], outputs[same].shape[2:]) == ((32, 32), (16, 16))


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_resize(graph, mode):
    x = graph.node("Conv", graph.input(normal(2, 3, 9, 14)), normal(11, 3, 1, 1))
    roundings = itertools.cycle(["floor", "round_prefer_floor", "ceil", "round_prefer_ceil"])
    for coordinates in COORDINATES:
        options = {"mode": mode, "coordinate_transformation_mode": coordinates, "nearest_mode": next(roundings)}
        graph.node("Resize", x, "", "", [2, 11, 23, 5], **options)
        graph.node("Resize", x, "", [1, 1, 2, 3.0] if coordinates == "align_corners" else [1, 1, 0.7, 1.3], **options)
    graph.check()


def test_antialiased_resize_by_a_large_factor(graph):
    x = graph.input(normal(1, 3, 90, 140))
    for mode in ("linear", "cubic"):
        graph.node("Resize", x, "", "", [1, 3, 11, 19], mode=mode, antialias=1, exclude_outside=1)
    graph.check()


def test_nearest_resize_picks_the_pixels_that_onnxruntime_does(graph):
    """At these sizes a position is whole, or half-way, before the scale is rounded to float32."""
    for extent, size in [(14, 46), (26, 22), (44, 28), (62, 14), (20, 6)]:
        x = graph.input(normal(1, 1, 1, extent))
        for coordinates, rounding in [("asymmetric", "floor"), ("half_pixel", "round_prefer_floor")]:
            graph.node(
                "Resize", x, "", "", [1, 1, 1, size], coordinate_transformation_mode=coordinates, nearest_mode=rounding
            )
    graph.check()


def test_an_exact_tie_in_nearest_resize(graph):
    x = graph.input(np.arange(20, dtype="float32").reshape(1, 1, 1, 20))
    y = graph.node("Resize", x, "", "", [1, 1, 1, 6], nearest_mode="round_prefer_ceil")
    assert run(nk.read(graph.save()), graph.inputs)[y].flat[4] == 15


@pytest.mark.parametrize("opset", [7, 9, 10])
def test_old_opsets(graph, opset):
    x = graph.input(normal(2, 6, 5, 9))
    for mode, scales in itertools.product(["nearest", "linear"], [[1, 1, 2, 2.0], [1, 1, 1.5, 2.3]]):
        if opset == 7:
            graph.node("Upsample", x, scales=list(map(float, scales)), mode=mode)
        else:
            graph.node("Upsample" if opset == 9 else "Resize", x, scales, mode=mode)
    if opset == 10:
        graph.node("Resize", x, [1, 1, 0.7, 1.5])
    else:
        graph.node("Slice", x, starts=[1, -4], ends=[4, 1000], axes=[1, 3])
        graph.node("TopK", x, k=2)
        graph.nodes[-1].output.append("unused")
    graph.node("Softmax", x)
    graph.node("LogSoftmax", x, axis=2)
    graph.node("Clip", x, max=0.5)
    graph.node("Pad", x, pads=[0, 1, 2, 0, 0, 0, -1, 3], value=1.5)
    graph.node("Squeeze", graph.node("ReduceSum", graph.node("Unsqueeze", x, axes=[0, 5]), axes=[3]), axes=[0, 3])
    graph.check(opset)


def test_padding_and_rearranging_after_a_convolution(graph):
    x = graph.node("Conv", graph.input(normal(2, 3, 6, 10)), normal(20, 3, 1, 1))
    for mode in ("constant", "edge", "reflect", "wrap"):
        graph.node("Pad", x, [0, 2, 1, 3, 0, 1, 4, 0], mode=mode)
    graph.node("MaxPool", graph.node("Pad", x, [0, 0, 1, 1] * 2, -np.inf), kernel_shape=[3, 3])
    graph.node("DepthToSpace", x, blocksize=2)
    graph.node("DepthToSpace", x, blocksize=2, mode="CRD")
    graph.node("SpaceToDepth", x, blocksize=2)
    graph.node("Tile", x, [1, 2, 1, 3])
    graph.node("Gather", x, [[3, -1], [0, 7]], axis=1)
    graph.node("Slice", x, [-100, 8], [-200, 1], [2, 3], [-1, -3])
    graph.node("Concat", x, graph.node("Slice", x, [3], [3], [1]), axis=1)
    graph.check(outputs=[node.output[0] for node in [*graph.nodes[:-2], graph.nodes[-1]]])


@pytest.mark.parametrize("is_channels_last", [False, True])
def test_statistics(graph, is_channels_last):
    x = graph.input(normal(2, 20, 7, 19) + 3)
    x = graph.node("Conv", x, normal(20, 20, 1, 1)) if is_channels_last else x
    graph.node("InstanceNormalization", x, *normal(2, 20))
    graph.node("GroupNormalization", x, *normal(2, 20), num_groups=4)
    graph.node("LayerNormalization", x, *normal(2, 19))
    graph.node("LayerNormalization", x, normal(20, 7, 19), axis=1)
    graph.node("LRN", x, size=5, alpha=0.1)
    ties = graph.node("Round", x)
    for axis in (1, 3):
        graph.node("LpNormalization", x, axis=axis, p=1 + axis // 2)
        graph.node("ReduceLogSumExp", graph.node("Mul", x, 100.0), [axis])
        graph.node("ArgMax", ties, axis=axis)
        graph.node("ArgMin", ties, axis=axis, select_last_index=1, keepdims=0)
    graph.check(21)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "int64"])
def test_integers(graph, dtype):
    a, b = (graph.input((normal(3, 37, seed=seed) * 40).astype("int64").astype(dtype) | 1) for seed in range(2))
    for operator in ("Add", "Sub", "Mul", "Div", "Mod", "Max", "BitwiseXor"):
        graph.node(operator, a, b)
    graph.node("Cast", graph.node("Less", a, b), to=1)
    graph.node("Abs", a)
    graph.node("ReduceMax", a, [1])
    graph.node("Clip", a, np.array(3, dtype), np.array(50, dtype))
    graph.check()


def test_shape_arithmetic_leaves_no_layers(graph):
    x = graph.input(normal(2, 6, 4, 5))
    shape = graph.node("Shape", x)
    half = graph.node("Div", graph.node("Slice", shape, [1], [2]), [2])
    batch = graph.node("Unsqueeze", graph.node("Gather", shape, 0), [0])
    y = graph.node("Reshape", x, graph.node("Concat", batch, [2], half, [-1], axis=0))
    graph.check(outputs=[y])
    net = nk.read(graph.path, {"x0": (3, 10, 2, 2)})
    assert [tensor.shape for tensor in net.tensors()] == [(3, 10, 2, 2), (3, 2, 5, 4)]


def test_arithmetic_on_constants_follows_the_standard(graph):
    graph.node("Relu", graph.input(normal(1)))
    for operator in ("Div", "Mod", "Pow", "Min", "Equal"):
        graph.node(operator, [-7, 7, -7, 3], [2, 2, 3, 3])
    graph.node("Div", [-7, 7], [-2, -2])
    graph.node("Gather", [[1, 2], [3, 4]], -1, axis=1)
    graph.node("Where", [True, False], 1, [5, 6])
    graph.node("ReduceProd", [2, 3, 4], keepdims=0)
    graph.node("Mul", graph.node("Transpose", normal(90, 70)), 2.0)
    graph.check()


def test_einsum_running_totals_and_slice_assignment(graph):
    a, b, c = (graph.input(normal(*shape)) for shape in [(2, 3, 5, 9), (2, 3, 9, 4), (4, 5)])
    graph.node("Einsum", a, b, equation="bhid,bhdj->bihj")
    graph.node("Einsum", a, b, c, equation="...id,...dj,jk->...k")
    graph.node("Einsum", a, normal(9, 7), equation="...c, ca")
    graph.node("CumSum", a, 3)
    graph.node("CumSum", a, -2, exclusive=1, reverse=1)
    graph.node("GatherND", a, [[[1, -1]], [[0, 1]]])
    graph.node("ScatterND", a, [[1, -1], [0, 1]], graph.input(normal(2, 5, 9, seed=1)))
    graph.node("ScatterND", normal(4, 5), [[2]], normal(1, 5))
    graph.check()


def test_casts_round_even_when_fused(graph):
    x = graph.input(normal(3, 37) * 100)
    lost = [graph.node("Sub", x, graph.node("Cast", graph.node("Cast", x, to=to), to=1)) for to in (10, 6, 9)]
    graph.check(outputs=lost)


def test_powers_of_negative_numbers_and_zero(graph):
    x = graph.input(np.arange(-9, 10, dtype="float32") / 4)
    graph.node("Pow", x, 5.0)
    graph.node("Pow", x, 0.0)
    graph.node("Pow", x, graph.input(np.arange(19) % 4))
    graph.node("Pow", graph.node("Abs", x), 0.3)
    graph.check()


def test_a_float16_network(graph):
    def half(*shape):
        return normal(*shape).astype("float16") / 4

    x = graph.node("Conv", graph.input(half(2, 3, 13, 17)), half(20, 3, 3, 3), half(20), pads=[1] * 4)
    x = graph.node("HardSwish", graph.node("BatchNormalization", x, *abs(half(4, 20)) + np.float16(0.5)))
    x = graph.node("MaxPool", graph.node("Conv", x, half(20, 1, 3, 3), group=20), kernel_shape=[2, 2])
    x = graph.node("Resize", graph.node("ConvTranspose", x, half(20, 9, 2, 2), strides=[2, 2]), "", [1, 1, 2, 2.0])
    y = graph.node("Gemm", graph.node("Flatten", graph.node("GlobalAveragePool", x)), half(9, 11), half(11))
    graph.check(outputs=[x, y, graph.node("Softmax", y)])


@pytest.mark.parametrize("target", ["host", "x86-64-sse41", "arm64-linux+dotprod"])
def test_dynamic_quantisation_is_exact_with_dot_products(graph, monkeypatch, target):
    def random(dtype, *shape):
        return np.random.default_rng(shape).integers(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, shape, dtype)

    if "arm" in target:
        need_program("qemu-aarch64")
    monkeypatch.setenv("NETKILN_TEST_TARGET", target if platform.machine() == "x86_64" else "host")
    x, zero = graph.input(random("uint8", 2, 6, 9, 11)), graph.input(np.array(201, "uint8"))
    graph.node("MatMulInteger", x, random("int8", 11, 21) // 2, zero)  # halved, since ONNX Runtime may saturate
    graph.node("MatMulInteger", x, random("uint8", 11, 20), zero, random("uint8", 20))
    graph.node("MatMulInteger", x, random("uint8", 11, 1))
    graph.node("ConvInteger", x, random("uint8", 17, 6, 3, 3), zero, np.uint8(99), pads=[1, 0, 2, 1])
    graph.node("ConvInteger", x, random("uint8", 6, 1, 3, 3), zero, np.uint8(7), pads=[1] * 4, group=6)
    graph.node("ConvInteger", x, random("uint8", 4, 6, 3, 3), pads=[1] * 4, strides=[2, 2])
    graph.check()
    products = [spec for group in nk.inspect(graph.path).plan.groups for spec in group.specs if spec.packs_weights]
    assert len(products) == 6 and all(spec.operands[0].type.dtype != "int32" for spec in products)
