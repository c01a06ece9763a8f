"""Every tiling that the tuner may try, or a schedule file may ask for, gives the right result or is refused."""

import json
import os
import random
from dataclasses import asdict

import configurations
import numpy as np
import pytest
import reference
from gpus import only_at_full_size
from support import assert_matches, check, network, normal, run

import netkiln as nk
from netkiln.schedules.gpu.candidates import ranked_tilings

ROUNDS = int(os.environ.get("NETKILN_TEST_EXAMPLES", "12")) // 12 or 1
TAPS, MIXER = normal(16, 1, 3, 3), normal(8, 16, 1, 1)


def schedule_file(folder, **fields):
    (path := folder / "schedule.json").write_text(json.dumps({"format_version": 1, **fields}))
    return path


def separable(x):
    return nk.conv(nk.depthwise_conv(x, TAPS, padding=1, name="taps"), MIXER, name="mixer")


@pytest.mark.parametrize("seed", range(ROUNDS))
def test_random_tilings_of_random_layers(gpu, seed, tmp_path):
    rng = np.random.default_rng([seed, *gpu.encode()])
    images = [normal(*configurations.image_shape(rng)) for _ in range(4)]
    kinds = (configurations.conv, configurations.conv, configurations.pool, configurations.dense)
    # A pool of one tap leaves its channels innermost, as they are inside a network.
    cases = [kind(rng, image.shape) for kind, image in zip(kinds, images, strict=True)]
    net, inputs = network(
        lambda *xs: [*(case.layer(nk.max_pool(x, 1)) for case, x in zip(cases, xs, strict=True)), nk.softmax(xs[0], 1)],
        *images,
    )
    plan, choose = nk.inspect(net, gpu).plan, random.Random(seed).choice
    groups = [
        {
            "gpu": asdict(choose(ranked_tilings(tuple(stage.spec for stage in group.stages), plan.target.gpu))),
            "stages": [{"name": stage.name} for stage in group.stages],
        }
        for group in plan.groups
    ]
    *outputs, shares = run(net, inputs, target=gpu, schedule=schedule_file(tmp_path, groups=groups)).values()
    for case, image, actual in zip(cases, images, outputs, strict=True):
        assert_matches(actual, case.expected(image.astype("float64")), str(case.description))
    assert_matches(shares, reference.softmax(images[0], 1))


@pytest.mark.parametrize("size", [2, 4])
def test_winograd_on_ragged_maps(gpu, size, tmp_path):
    only_at_full_size(size == 2 and gpu != "metal-emulated")
    weights, bias = normal(18, 16, 3, 3), normal(18)

    def layers(x):
        y = nk.conv(nk.max_pool(x, 1), weights, bias, padding=(1, 0, 1, 2), activation="relu")
        return nk.max_pool(y, 1, dilation=2)

    path = schedule_file(tmp_path, patterns=[{"match": {"layers": "conv*"}, "set": {"gpu": {"winograd": size}}}])
    check(
        layers,
        lambda x: np.maximum(reference.conv(x, weights, bias, pads=[(1, 1), (0, 2)]), 0),
        normal(2, 16, 7, 9),
        target=gpu,
        schedule=path,
    )


def test_a_builds_schedule_can_be_given_back(tmp_path):
    net, _ = network(separable, normal(1, 16, 9, 9))
    written = nk.compile(net, "cuda", tmp_path) / "schedule.json"
    (default,), (again,) = (nk.inspect(net, "cuda", schedule=choice).plan.groups for choice in ("default", written))
    assert [stage.name for stage in again.stages] == ["taps", "mixer"]
    assert again.schedule == default.schedule


def test_a_file_may_split_a_group_and_move_a_stage_to_the_cpu(tmp_path):
    net, inputs = network(separable, normal(1, 16, 9, 9))
    path = schedule_file(tmp_path, patterns=[{"match": {"name": "taps"}, "set": {"method": "naive"}}])
    groups = nk.inspect(net, "metal-emulated", schedule=path).plan.groups
    assert [group.schedule.method for group in groups] == ["naive", "gpu"]
    expected = reference.conv(reference.conv(inputs["x0"], TAPS, pads=1, groups=16), MIXER)
    assert_matches(run(net, inputs, target="metal-emulated", schedule=path)["y0"], expected)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"gpu": {"across": 64, "down": 64}}, "threads that a block can have"),
        ({"gpu": {"slices": 7}}, "'gpu.slices' must be a divisor"),
        ({"gpu": {"lanes": 3}}, "'gpu.lanes' must be a power of two"),
        ({"gpu": {"pixels": 0}}, "'gpu.pixels' must be at least 1"),
        ({"gpu": {"pixels": 32, "vectors": 1, "down": 64, "across": 1, "slices": 1}}, "shared memory"),
        ({"gpu": {"staged": False}}, "'gpu.staged' must be true"),
        ({"gpu": {"winograd": 4}}, "'gpu.winograd' must be one of"),
        ({"gpu": {"warps": 2}}, "fields like these"),
        ({"gpu": {"lanes": "4"}}, "fields like these"),
        ({"method": "tiled"}, "'method' must be one of gpu, naive"),
        ({"columns": 4}, "'columns' is not one of"),
    ],
)
def test_wrong_schedules_are_refused_by_field(tmp_path, changes, message):
    path = schedule_file(tmp_path, patterns=[{"match": {"name": "mixer"}, "set": changes}])
    with pytest.raises(nk.ScheduleError, match=message):
        nk.inspect(network(separable, normal(1, 16, 9, 9))[0], "cuda", schedule=path)
