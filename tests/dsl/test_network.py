"""Building networks: names, messages, weights and users' own layers."""

from dataclasses import dataclass

import halide as hl
import networkx as nx
import numpy as np
import pytest
import safetensors.numpy
from support import check, network, normal, run

import netkiln as nk


@pytest.fixture
def image():
    return nk.Network("test").input("image", (1, 3, 8, 8))


def test_layers_know_their_shape_operations_and_memory(image):
    y = nk.conv(image, normal(5, 3, 3, 3), stride=2, padding="same", name="first")
    assert (y.shape, y.operations, y.nbytes) == ((1, 5, 4, 4), 2 * 80 * 27, 320)
    assert image.network["first"] is y
    assert nx.has_path(image.network.graph, image, y)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (
            lambda x: nk.conv(x, normal(4, 5, 3, 3), activation="relu", name="c"),
            r"conv 'c'.*\(1, 3, 8, 8\).*\(4, 5, 3, 3\)",
        ),
        (lambda x: nk.conv(x, normal(4, 3, 3, 3), normal(5)), r"conv.*\(4, 3, 3, 3\).*\(5,\)"),
        (lambda x: nk.conv(x, normal(4, 3, 9, 9)), r"conv.*\(9, 9\).*\(1, 3, 8, 8\)"),
        (lambda x: nk.conv(x, normal(4, 3, 3, 3), stride=0), "conv.*stride"),
        (lambda x: nk.conv(x, normal(4, 3, 3, 3), padding="full"), "conv.*'full'"),
        (lambda x: nk.conv(x, normal(4, 3, 3, 3), activation="rleu"), "conv.*'rleu'.*relu"),
        (lambda x: nk.dense(x, normal(10, 100)), r"dense.*\(1, 3, 8, 8\).*\(10, 100\)"),
        (lambda x: x + normal(5), r"add.*\(1, 3, 8, 8\).*\(5,\)"),
        (lambda x: nk.concat([x, x[:, :, 1:]]), r"concat.*\(1, 3, 8, 8\).*\(1, 3, 7, 8\)"),
        (lambda x: nk.reshape(x, (7, -1)), r"reshape.*\(1, 3, 8, 8\).*\(7, -1\)"),
        (lambda x: nk.cast(x, "uint8") + 300, "add.*300"),
        (lambda x: nk.softmax(x, 4), r"softmax.*axis 4"),
        (lambda x: x.network.input("huge", (1, 3, 10**5, 10**5)), "huge.*limit"),
    ],
)
def test_a_mistake_names_the_layer_the_shapes_and_the_line(image, mistake, message):
    with pytest.raises(nk.ShapeError, match=message) as caught:
        mistake(image)
    assert f"{__file__}:{mistake.__code__.co_firstlineno}" in str(caught.value)


def test_names_are_unique_but_automatic_ones_give_way(image):
    automatic = nk.relu(image)
    named = nk.relu(image, name=automatic.name)
    assert image.network[named.name] is named
    assert image.network[automatic.name] is automatic
    with pytest.raises(nk.NetkilnError, match="already has"):
        nk.relu(image, name="image")
    with pytest.raises(nk.NetkilnError, match="did you mean 'image'"):
        image.network["imag"]
    with pytest.raises(nk.NetkilnError, match="not a tensor of"):
        image + nk.Network("other").input("x", (1,))


def test_layers_that_share_an_array_store_it_once(tmp_path):
    weights = normal(128, 128, 3, 3)

    def size(*strides):
        def layers(x):
            for stride in strides:
                x = nk.conv(x, weights, padding=1, stride=stride, activation="relu")
            return x

        return nk.load(nk.compile(network(layers, normal(1, 128, 20, 20))[0], out=tmp_path)).manifest.weight_bytes

    assert size(1, 1, 2, 1) < size(1) + weights.nbytes / 10


def test_weight_files(tmp_path):
    weights, bias = normal(4, 2, 3, 5), normal(4)
    weights.transpose(0, 2, 3, 1).tofile(tmp_path / "weights_a.dat")
    bias.tofile(tmp_path / "bias_a.dat")
    files = nk.RawWeights(tmp_path)
    np.testing.assert_array_equal(files.conv("a", weights.shape)[0], weights)
    np.testing.assert_array_equal(files.dense("a", 4, (2, 3, 5))[0], weights.reshape(4, -1))
    with pytest.raises(nk.ModelFileError, match=r"weights_a.dat holds 480 bytes.*needs 288"):
        files.conv("a", (4, 2, 3, 3))
    safetensors.numpy.save_file({"w": weights}, tmp_path / "w.safetensors")
    np.testing.assert_array_equal(nk.load_safetensors(tmp_path / "w.safetensors")["w"], weights)
    with pytest.raises(nk.ModelFileError, match=r"bias_a\.dat"):
        nk.load_safetensors(tmp_path / "bias_a.dat")


class Difference(nk.Layer):
    def define(self, at, x):
        *rest, column = at
        return x[*rest, column + 1] - x[at]


@dataclass
class BoxSum(nk.Layer):
    widths: list

    def infer(self, x):
        return nk.TensorType((x.shape[0], x.shape[1] - self.widths[0] + 1))

    def define(self, at, x):
        row, column = at
        sums = hl.Func()
        sums[at] += x[row, column + hl.RDom([(0, self.widths[0])]).x]
        return sums


class ScheduledBoxSum(BoxSum):
    def schedule(self, output, steps, at, lanes):
        row, column = at
        output.reorder(column, row).vectorize(column, lanes).parallel(row)
        steps[0].compute_at(output, column).vectorize(column).update().vectorize(column)


def test_users_layers():
    def expected(x):
        boxes = x[:, :-2] + x[:, 1:-1] + x[:, 2:]
        return [np.diff(x, append=x[:, -1:]), np.maximum(boxes, 0), boxes]

    check(lambda x: [Difference()(x), nk.relu(BoxSum([3])(x)), ScheduledBoxSum([3])(x)], expected, normal(5, 37))


def test_user_layers_of_one_name_stay_distinct():
    double, square = nk.elementwise(lambda x: x * 2), nk.elementwise(lambda x: x * x)
    check(lambda x: [double(x), square(x)], lambda x: [x * 2, x * x], normal(7))


def test_a_changed_user_layer_is_never_served_from_the_cache():
    settings = {}
    scaled = nk.elementwise(lambda x: x * settings["factor"])
    for settings["factor"] in (2, 3):
        assert run(*network(scaled, np.ones(1, "float32")))["y0"] == settings["factor"]


def test_too_many_weights_are_refused_before_any_is_touched():
    net = nk.Network("huge")
    x = net.input("x", (1, 16384))
    for value in (1, 2):
        x = nk.dense(x, np.broadcast_to(np.float32(value), (16384, 16384)))
    net.output("y", x)
    with pytest.raises(nk.NetkilnError, match=r"2\.0 GiB of weights"):
        nk.compile(net)


def test_operators_follow_numpy_or_refuse(image):
    def compared(a, b):
        return [a < b, a <= 1, a > b, 1 >= a]  # noqa: SIM300

    check(compared, compared, *np.float32([[0, 1, 2], [1, 1, 1]]))
    with pytest.raises(nk.ShapeError, match="needs floats"):
        nk.cast(image, "uint8") / 255


@pytest.mark.parametrize("options", [{"padding": 2**30, "stride": 2**29}, {"stride": 2**31}])
def test_a_window_whose_positions_would_overflow_is_refused(options):
    with pytest.raises(nk.ShapeError, match="over the limit"):
        nk.max_pool(nk.Network("wide").input("x", (1, 1, 8)), 2, **options)
