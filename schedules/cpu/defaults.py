"""The default schedule: which stages share a kernel, and how each is tiled."""

from collections.abc import Sequence
from dataclasses import replace

from netkiln.schedules.cpu.candidates import ranked_tilings
from netkiln.schedules.cpu.chaining import ranked_chains
from netkiln.schedules.cpu.cost import Machine
from netkiln.schedules.fusion import Stage
from netkiln.schedules.groups import Group, chains
from netkiln.schedules.records import GroupSchedule, Tiling
from netkiln.schedules.spec import StageSpec

#: Work shorter than this many cycles ends before another core could be told of it.
_LEAST_PARALLEL_CYCLES = 12_000
#: Each further stage makes a kernel slower to compile, and less likely to be used twice.
_LONGEST_CHAIN = 4


def ranked_schedules(specs: tuple[StageSpec, ...], machine: Machine, count: int) -> list[tuple[float, GroupSchedule]]:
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
    return [group for run in chains(stages) for group in _cheapest_division(run, machine)]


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
