from dataclasses import replace

import numpy as np
import pytest
from support import assert_matches, network, normal

import netkiln as nk
from netkiln import compiler
from netkiln.schedules.alternatives import alternatives
from netkiln.schedules.blueprint import Blueprint
from netkiln.schedules.plan import plan_network
from netkiln.schedules.records import GroupSchedule
from netkiln.targets.catalog import host
from netkiln.tuning import search

IMAGE, FIRST, SECOND = normal(1, 40, 12, 12), normal(64, 40, 1, 1) / 6, normal(48, 40, 1, 1) / 6
NAIVE = GroupSchedule(method="naive")
#: Never reached: each search here ends when its few candidates do.
AMPLE = 600


def layers(x):
    return nk.conv(x, FIRST, name="first"), nk.conv(x, SECOND, name="second")


@pytest.fixture(autouse=True)
def empty_journal(tmp_path, monkeypatch):
    monkeypatch.setattr("netkiln.tuning.journal.cache_folder", lambda: tmp_path / "kernels")


def with_poor_default(monkeypatch, net, candidates):
    """Starts both convolutions on plain loops, which any of their real candidates beats many times over."""
    good = plan_network(net, host(), schedule="default")
    rivals = {g.name: alternatives(good, g)[: candidates.get(g.name, 0)] for g in good.groups}
    poor = tuple(replace(g, schedule=NAIVE) if g.name in candidates else g for g in good.groups)
    monkeypatch.setattr(search, "plan_library", lambda *_: Blueprint.of(replace(good, groups=poor)))
    monkeypatch.setattr(search, "alternatives", lambda _, group: rivals[group.name])
    return rivals


def sabotage(monkeypatch, name, schedule, damage):
    """Applies `damage` to the arguments of one candidate's step, in every build that has it."""
    assemble = compiler.assemble

    def damaged(blueprint, compiled):
        program = assemble(blueprint, compiled)
        (level,), (plan,) = program.levels, blueprint.plans
        pairs = zip(level.entries[0], plan.groups, strict=True)
        steps = [
            replace(s, arguments=damage(*s.arguments)) if (g.name, g.schedule) == (name, schedule) else s
            for s, g in pairs
        ]
        return replace(program, levels=[replace(level, entries=[steps])])

    monkeypatch.setattr(compiler, "assemble", damaged)


def misread_bias(image, weights, bias, *rest):
    return (image, weights, replace(bias, offset=weights.offset), *rest)


def wild_pointer(image, *rest):
    return (replace(image, offset=1 << 62), *rest)


def test_winners_are_kept_and_wrong_or_crashing_candidates_are_not(tmp_path, monkeypatch):
    net, inputs = network(layers, IMAGE)
    rivals = with_poor_default(monkeypatch, net, {"first": 2, "second": 1})
    sabotage(monkeypatch, "first", rivals["first"][0], wild_pointer)
    sabotage(monkeypatch, "second", rivals["second"][0], misread_bias)

    result = nk.tune(net, AMPLE, tmp_path / "tuned")
    assert (result.tried, result.rejected, list(result.changed)) == (3, 2, ["first"])
    assert result.tuned_seconds < result.default_seconds
    for actual, weights in zip(nk.load(result.folder).run(inputs).values(), (FIRST, SECOND), strict=True):
        assert_matches(actual, np.einsum("oi,nihw->nohw", weights[:, :, 0, 0].astype("float64"), IMAGE))
    again = plan_network(net, host(), schedule=result.folder / "schedule.json")
    assert {group.name: group.schedule for group in again.groups}["first"] == rivals["first"][1]


def test_a_fault_that_the_outputs_hide_is_rejected(tmp_path, monkeypatch):
    net, _ = network(lambda x: nk.clip(nk.reduce_max(nk.conv(x, FIRST, name="first"), (1, 2, 3)), 0, 1), IMAGE)
    rivals = with_poor_default(monkeypatch, net, {"first": 1})
    sabotage(monkeypatch, "first", rivals["first"][0], misread_bias)
    result = nk.tune(net, AMPLE, tmp_path / "tuned")
    assert (result.rejected, result.changed) == (1, {})


def test_an_interrupted_search_carries_on(tmp_path, monkeypatch):
    net, _ = network(layers, IMAGE)
    with_poor_default(monkeypatch, net, {"first": 2})

    def interrupt(message):
        if message.startswith("1 candidates tried"):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        nk.tune(net, AMPLE, tmp_path / "tuned", on_progress=interrupt)
    result = nk.tune(net, AMPLE, tmp_path / "tuned")
    assert (result.remembered, result.tried) == (1, 1)


def test_the_default_stays_when_nothing_beats_it(tmp_path, monkeypatch):
    net, _ = network(layers, IMAGE)
    monkeypatch.setattr(search, "alternatives", lambda _, group: [NAIVE] if group.name == "first" else [])
    result = nk.tune(net, AMPLE, tmp_path / "tuned")
    assert (result.tried, result.changed) == (1, {})
    default = nk.compile(net, out=tmp_path / "default")
    assert (result.folder / "schedule.json").read_text() == (default / "schedule.json").read_text()


def test_a_spent_budget_tries_nothing_and_still_builds(command, classifier, tmp_path):
    status, printed, _ = command("tune", classifier, "--budget", "0.01s", "-o", tmp_path / "tuned")
    assert status == 0 and printed.startswith("0 candidates tried")
    assert nk.load(tmp_path / "tuned")(normal(1, 3, 12, 10)).sum() == pytest.approx(1)
