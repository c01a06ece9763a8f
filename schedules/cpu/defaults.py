"""The default schedule: which stages share a kernel, and how each is tiled."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace

from netkiln.dsl.tensor import Tensor
from netkiln.schedules.cpu.candidates import ranked_tilings
from netkiln.schedules.cpu.chaining import ranked_chains
from netkiln.schedules.cpu.cost import Machine
from netkiln.schedules.families import WEIGHTS
from netkiln.schedules.fusion import Stage
from netkiln.schedules.groups import Group, chains
from netkiln.schedules.packing import packed_form, scheduled
from netkiln.schedules.records import GroupSchedule, Tiling
from netkiln.schedules.spec import StageSpec

#: Work shorter than this many cycles ends before another core could be told of it.
_LEAST_PARALLEL_CYCLES = 12_000
#: Each further stage makes a kernel slower to compile, and less likely to be used twice.
_LONGEST_CHAIN = 4


def ranked_schedules(
    specs: tuple[StageSpec, ...], machine: Machine, count: int | None
) -> list[tuple[float, GroupSchedule]]:
    """The best `count` schedules of one kernel, with their cycles."""
    if specs[0].anchor.has_schedule:
        return [(0, GroupSchedule(method="own"))]
    if len(specs) > 1:
        ranked = ranked_chains(specs, machine)[:count]
    else:
        ranked = [(cycles, GroupSchedule((tiling,))) for cycles, tiling in ranked_tilings(specs[0], machine)[:count]]
    return [(cycles, replace(schedule, parallel=cycles > _LEAST_PARALLEL_CYCLES)) for cycles, schedule in ranked]


def default_schedule(specs: tuple[StageSpec, ...], machine: Machine) -> GroupSchedule:
    ranked = ranked_schedules(specs, machine, 1)
    return ranked[0][1] if ranked else GroupSchedule((Tiling(axis=1),) * len(specs), band=1)


def default_groups(stages: Sequence[Stage], machine: Machine) -> list[Group]:
    readers: dict[Tensor, list[Stage]] = defaultdict(list)
    for stage in stages:
        if stage.spec.packs_weights:
            readers[stage.operands[WEIGHTS]].append(stage)
    groups = [group for sharers in readers.values() if len(sharers) > 1 for group in _packed_alike(sharers, machine)]
    taken = {group.stages[0] for group in groups}
    runs = chains([stage for stage in stages if stage not in taken])
    return groups + [group for run in runs for group in _cheapest_division(run, machine)]


def _packed_alike(sharers: Sequence[Stage], machine: Machine) -> list[Group]:
    """The best schedules under which stages that share weights also share their packed form."""

    def packing(stage: Stage, tiling: Tiling) -> Hashable:
        return packed_form(scheduled(stage.spec, tiling), WEIGHTS)

    best = [
        {packing(stage, option[1].stages[0]): option for option in ranked_schedules((stage.spec,), machine, None)[::-1]}
        for stage in sharers
    ]
    common = [form for form in best[0] if all(form in options for options in best)]
    form = min(common, key=lambda form: sum(options[form][0] for options in best), default=None)
    return [
        Group((stage,), options[form][1] if form else default_schedule((stage.spec,), machine))
        for stage, options in zip(sharers, best, strict=True)
    ]


def _cheapest_division(run: Sequence[Stage], machine: Machine) -> list[Group]:
    #: For each number of stages from the start: the fewest cycles that they take, and their last group.
    best: list[tuple[float, Group | None]] = [(0, None)]
    for end in range(1, len(run) + 1):
        options = []
        for start in range(max(end - _LONGEST_CHAIN, 0), end):
            stages = tuple(run[start:end])
            for cycles, schedule in ranked_schedules(tuple(stage.spec for stage in stages), machine, 1):
                options.append((best[start][0] + cycles, Group(stages, schedule)))
        best.append(min(options, key=lambda option: option[0]))
    groups, end = [], len(run)
    while group := best[end][1]:
        groups.append(group)
        end -= len(group.stages)
    return groups[::-1]
