"""Batches, and several input sizes in one build."""

import subprocess
from functools import partial

import numpy as np
import pytest
from small_network import IMAGE, assert_right, expected, small_network
from support import assert_matches, between_guard_pages, network, normal

import netkiln as nk
from netkiln.targets.manifest import read_manifest

LARGER = normal(1, 3, 30, 44)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return nk.compile([small_network(), small_network(LARGER)], out=tmp_path_factory.mktemp("sizes"), max_batch=4)


def test_any_batch_at_either_size(folder):
    model = nk.load(folder, threads=2)
    for batch, size in ((1, IMAGE), (4, LARGER), (3, IMAGE), (1, LARGER)):
        assert_right(model, normal(batch, *size.shape[1:]))


@pytest.mark.parametrize("shape", [(5, 3, 20, 18), (0, 3, 20, 18), (1, 3, 20, 44), (3, 20, 18)])
def test_other_shapes_are_refused_with_the_choices(folder, shape):
    with pytest.raises(nk.RunError, match=r"\(N, 3, 20, 18\) or float32 \(N, 3, 30, 44\), not .* from 1 to 4"):
        nk.load(folder).run({"x0": np.zeros(shape, "float32")})


def test_sizes_share_their_weights(folder, built):
    assert read_manifest(folder).weight_bytes < 1.4 * read_manifest(built("host")).weight_bytes


def test_a_build_folder_gives_each_size_its_schedule_again(folder, tmp_path):
    nk.compile([small_network(), small_network(LARGER)], out=tmp_path, max_batch=4, schedule=folder)
    assert (tmp_path / "libtest.so").read_bytes() == (folder / "libtest.so").read_bytes()


def test_each_size_has_its_own_c_functions(folder, c_program):
    source = """
        #include <stdio.h>
        #include "test.h"
        static float in[3][TEST_RUN_1X3X30X44_X0_COUNT], logits[4][TEST_Y0_COUNT], scores[4][TEST_Y1_COUNT];
        int main(void) {
            test_t *net;
            if (!fread(in, sizeof in, 1, stdin) || test_create(&net, 1)) return 1;
            if (!test_run_batch(net, TEST_MAX_BATCH + 1, *in, *logits, *scores)) return 2;
            return test_run_1x3x30x44_batch(net, 3, *in, *logits, *scores) || !fwrite(logits, sizeof logits, 1, stdout);
        }
    """
    images = normal(3, 3, 30, 44)
    logits = np.frombuffer(subprocess.check_output([c_program(folder, source, "-ltest")], input=images.tobytes()), "f4")
    assert_matches(logits[:30].reshape(3, 10), expected(images)["y0"])
    assert not logits[30:].any()


@pytest.mark.parametrize("target", ["host", "wasm", "arm64-linux"])
def test_a_batch_is_a_new_axis_where_the_network_has_none(tmp_path, need_emulator, target):
    need_emulator(target)
    a, b = normal(2, 3, 4, 5), normal(2, 5)
    model = nk.load(nk.compile(network(nk.subtract, a[0], b[0])[0], target, tmp_path, max_batch=2))
    assert_matches(model.run({"x1": b, "x0": a})["y0"], a - b[:, None, None])
    assert_matches(model.run({"x0": a[1], "x1": b[1]})["y0"], a[1] - b[1])
    with pytest.raises(nk.RunError, match="the same for all"):
        model.run({"x0": a, "x1": b[:1]})


@pytest.mark.parametrize(
    ("networks", "options", "message"),
    [
        ([small_network(), small_network()], {}, "same shapes"),
        ([small_network(), network(nk.relu, LARGER)[0]], {}, "same inputs and outputs"),
        ([], {}, "takes a Network"),
        (small_network(normal(4, 3, 20, 18)), {"max_batch": 4}, "batch of 1, not 4"),
        (small_network(), {"max_batch": 0}, "positive integer"),
    ],
)
def test_what_cannot_share_a_build_is_refused(networks, options, message):
    with pytest.raises(nk.NetkilnError, match=message):
        nk.compile(networks, **options)


def perceptron(module, dense):
    return lambda x: module.tanh(dense(module.tanh(dense(x, normal(90, 200) / 9)), normal(70, 90) / 9))


@pytest.mark.parametrize("shape", [(1, 200), (200,)])
def test_a_network_that_waits_for_its_weights_runs_blocks_of_items(tmp_path, shape):
    net, _ = network(perceptron(nk, partial(nk.dense, axis=-1)), normal(*shape))
    folder = nk.compile(net, out=tmp_path / "first", max_batch=40)
    again = nk.compile(net, out=tmp_path / "again", max_batch=40, schedule=folder / "schedule.json")
    assert (again / "schedule.run_by16.json").exists()
    for model in map(nk.load, (folder, again)):
        assert len(model.manifest.entries) == 1 and model.manifest.weight_bytes < 1.5 * 4 * (90 * 200 + 70 * 90)
        for batch in range(1, 41):
            x = between_guard_pages(normal(batch, 200), at_end=batch % 2)
            assert_matches(model(x), perceptron(np, lambda x, weights: x @ weights.T)(x))
