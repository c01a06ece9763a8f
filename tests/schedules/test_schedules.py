"""Every legal schedule gives the right result, and every other is refused."""

import json
from dataclasses import replace

import halide as hl
import numpy as np
import pytest
import reference
from hypothesis import given, note
from hypothesis import strategies as st
from support import assert_matches, network, normal, run

import netkiln as nk
from netkiln.compiler import build
from netkiln.schedules.alternatives import alternatives
from netkiln.schedules.legality import faults
from netkiln.schedules.plan import plan_network
from netkiln.schedules.records import GroupSchedule, Tiling, Winograd
from netkiln.targets.catalog import CPU_TARGETS, find_target


def block(shape=(1, 12, 13, 18), stride=1):
    """A 3x3 convolution, then an inverted residual: the network, its inputs and its output."""
    image = normal(*shape)
    first, expand = normal(20, shape[1], 3, 3) / 8, normal(48, 20, 1, 1) / 4
    taps, project = normal(48, 1, 3, 3), normal(20, 48, 1, 1)

    def layers(x):
        x = nk.conv(x, first, padding=1, stride=stride, activation="relu", name="first")
        y = nk.conv(x, expand, activation="relu6", name="expand")
        y = nk.depthwise_conv(y, taps, padding=1, name="depthwise")
        return nk.add(nk.conv(y, project, name="project"), x, name="sum")

    x = np.maximum(reference.conv(image, first, pads=1, stride=stride), 0)
    y = reference.conv(np.clip(reference.conv(x, expand), 0, 6), taps, pads=1, groups=48)
    return *network(layers, image), reference.conv(y, project) + x


def schedule_file(tmp_path, **fields):
    path = tmp_path / "mine.json"
    path.write_text(json.dumps({"format_version": 1, **fields}))
    return path


def random_schedule(rng, specs):
    """Far from what the cost model would pick."""
    while True:
        tilings = []
        for _ in specs:
            tiles = Winograd(*rng.integers([2, 1, 1, 1], [7, 7, 4, 6]).tolist())
            sizes = rng.choice([4, 8, 16]), *rng.integers(1, [4, 6, 3])
            outer = str(rng.choice(["pixels", "channels"]))
            prefetch, winograd = (len(specs) == 1 and bool(rng.random() < share) for share in (0.5, 0.9))
            tilings.append(Tiling(1, *map(int, sizes), outer, prefetch=prefetch, winograd=tiles if winograd else None))
        form = [int(rng.choice(values)) if len(specs) > 1 else 0 for values in ([0, 1, 2, 3], [0, 0, 16, 24])]
        schedule = GroupSchedule(tuple(tilings), *form, parallel=bool(rng.integers(2)))
        if not any(faults(specs, schedule)):
            return schedule


@given(seed=st.integers(0, 2**32))
def test_any_legal_schedule_is_right(tmp_path_factory, seed):
    rng, folder = np.random.default_rng(seed), tmp_path_factory.mktemp("build")
    shape = (int(rng.integers(1, 3)), int(rng.choice([3, 12, 32])), *rng.integers(4, 24, 2).tolist())
    net, inputs, expected = block(shape, stride=int(rng.integers(1, 3)))
    chain = [["expand", "depthwise", "sum"], ["expand", "depthwise"], ["depthwise", "sum"]][rng.integers(3)]
    path = schedule_file(folder, groups=[{"stages": [{"name": name} for name in chain]}])
    plan = plan_network(net, find_target("host"), schedule=path)
    groups = [replace(g, schedule=random_schedule(rng, [stage.spec for stage in g.stages])) for g in plan.groups]
    note([shape, *(group.schedule for group in groups)])
    build(replace(plan, groups=tuple(groups)), folder)
    assert_matches(nk.load(folder, threads=int(rng.integers(1, 4))).run(inputs)["y0"], expected)


@pytest.mark.parametrize("target", CPU_TARGETS)
def test_defaults_and_alternatives_are_legal_on_every_cpu(target):
    plan = plan_network(block((1, 32, 28, 28))[0], find_target(target))
    for group in plan.groups:
        for schedule in (group.schedule, *alternatives(plan, group)):
            assert not list(faults([stage.spec for stage in group.stages], schedule))


@pytest.mark.parametrize("schedule", ["naive", "mullapudi2016"])
def test_named_schedules(schedule):
    net, inputs, expected = block((1, 4, 6, 9))
    assert_matches(run(net, inputs, schedule=schedule)["y0"], expected)


def test_a_builds_schedule_goes_back_in(tmp_path):
    net, _, _ = block()
    written = (nk.compile(net, out=tmp_path / "a") / "schedule.json").read_text()
    (tmp_path / "saved.json").write_bytes(written.replace("\n", "\r\n").encode("utf-8-sig"))
    again = nk.compile(net, out=tmp_path / "b", schedule=tmp_path / "saved.json")
    assert (again / "schedule.json").read_text() == written


def test_patterns_edit_the_stages_that_they_match(tmp_path):
    net, inputs, expected = block()
    patterns = [
        {"match": {"layers": "conv*"}, "set": {"chain": False, "parallel": False}},
        {"match": {"name": "fir*"}, "set": {"winograd": {"height": 2, "width": 1}}},
        {"match": {"name": "expand"}, "set": {"vectors": 1, "columns": 3}},
    ]
    folder = nk.compile(net, out=tmp_path, schedule=schedule_file(tmp_path, patterns=patterns))
    groups = json.loads((folder / "schedule.json").read_text())["groups"]
    first, expand, _, _, _copy = (stage for group in groups for stage in group["stages"] if len(group["stages"]) == 1)
    assert (first["winograd"]["height"], first["winograd"]["width"], expand["vectors"], expand["columns"]) == (
        2,
        1,
        1,
        3,
    )
    assert_matches(nk.load(folder).run(inputs)["y0"], expected)


@pytest.mark.parametrize(
    ("stages", "message"),
    [
        ([{"name": "first", "columns": 19, "winograd": None}], "group 'first'.*'columns'"),
        ([{"name": "first", "lanes": 3}], "group 'first'.*'lanes'"),
        ([{"name": "first", "lanes": "8"}], "group 'first'.*'lanes' must be an integer"),
        ([{"name": "first", "colums": 2}], "group 'first'.*'colums' is not one of"),
        ([{"name": "first", "winograd": {"height": 12}}], "group 'first'.*'winograd' must be of a height"),
        ([{"name": "depthwise", "winograd": {}}], "group 'depthwise'.*'winograd'"),
        ([{"name": "first", "shape": [1, 20, 26, 36]}], "group 'first'.*'shape'.*stale"),
        ([{"name": "renamed"}], "group 'renamed'.*'name'"),
        ([{"name": "first"}, {"name": "expand"}], "group 'expand'.*cannot share"),
        ([], "needs a field 'stages'"),
    ],
)
def test_illegal_and_stale_schedules_name_the_group_and_field(tmp_path, stages, message):
    with pytest.raises(nk.ScheduleError, match=message):
        nk.compile(block()[0], out=tmp_path, schedule=schedule_file(tmp_path, groups=[{"stages": stages}]))


def test_an_unknown_format_version_is_refused(tmp_path):
    with pytest.raises(nk.ScheduleError, match="format_version 99"):
        nk.compile(block()[0], out=tmp_path, schedule=schedule_file(tmp_path, format_version=99))


def test_raw_directives():
    calls = []

    def by_rows(output, steps, at, lanes):
        n, c, y, x = at
        calls.append(lanes)
        output.reorder(c, x, y, n).vectorize(c, 4).parallel(y)
        steps[0].compute_at(output, x).vectorize(c, 4).update().vectorize(c, 4)

    net, inputs, expected = block()
    assert_matches(run(net, inputs, schedule={"project": by_rows})["y0"], expected)
    assert len(calls) == 1


@pytest.mark.parametrize(
    "directives",
    [
        lambda output, steps, at, lanes: output.vectorize(at[3], 32),
        lambda output, steps, at, lanes: output.split(at[1], at[1], hl.Var(), 16, hl.TailStrategy.RoundUp),
        lambda output, steps, at, lanes: output.parallel(hl.Var("absent")),
    ],
)
def test_directives_that_would_leave_the_tensor_are_refused(directives):
    net, inputs, _ = block()
    with pytest.raises(nk.ScheduleError, match="group 'sum'"):
        run(net, inputs, schedule={"sum": directives})
