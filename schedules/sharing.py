"""Makes the plans of one library, for several CPUs or sizes, pack their weights alike so that they are stored once.

Two things decide a packed form. The Winograd tile must be agreed on, so the plans take the one that is cheapest for
them together. The width of a panel need not be a register tile's, so tiles stay as they are and read a common panel.
"""

import hashlib
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from netkiln.dsl.tensor import Tensor
from netkiln.schedules.cpu.defaults import ranked_schedules
from netkiln.schedules.families import WEIGHTS
from netkiln.schedules.groups import Group
from netkiln.schedules.plan import Plan
from netkiln.schedules.records import GroupSchedule

#: Smaller weights are not worth a slower kernel.
_LEAST_BYTES = 16 * 1024


class _Use(NamedTuple):
    plan: int
    group: int
    stage: int


def fingerprint(constant: Tensor) -> Hashable:
    """Equal for constants of equal values, whichever network they are in."""
    return constant.type, hashlib.sha256(np.ascontiguousarray(constant.value).data).digest()


def share_weights(plans: Sequence[Plan]) -> list[Plan]:
    groups = [list(plan.groups) for plan in plans]
    uses: dict[Hashable, list[_Use]] = defaultdict(list)
    for number, plan in enumerate(plans):
        for position, group in enumerate(plan.groups):
            for index, stage in enumerate(group.stages):
                is_packed = stage.spec.packs_weights and group.schedule.method == "tiled"
                if is_packed and stage.operands[WEIGHTS].nbytes >= _LEAST_BYTES:
                    uses[fingerprint(stage.operands[WEIGHTS])].append(_Use(number, position, index))
    for sharers in uses.values():
        _agree_on_algorithm([use for use in sharers if len(groups[use.plan][use.group].stages) == 1], groups, plans)
        _agree_on_panel(sharers, groups)
    return [replace(plan, groups=tuple(changed)) for plan, changed in zip(plans, groups, strict=True)]


def _algorithm(schedule: GroupSchedule) -> Hashable:
    tiling = schedule.stages[0]
    return tiling.winograd and (tiling.winograd.height, tiling.winograd.width), tiling.depth_lanes > 1


def _agree_on_algorithm(sharers: Sequence[_Use], groups: list[list[Group]], plans: Sequence[Plan]) -> None:
    alone = [groups[use.plan][use.group] for use in sharers]
    if len({_algorithm(group.schedule) for group in alone}) < 2:
        return
    options = []
    for use, group in zip(sharers, alone, strict=True):
        ranked = ranked_schedules((group.stages[0].spec,), plans[use.plan].machine, None)
        options.append({_algorithm(schedule): (cycles / ranked[0][0], schedule) for cycles, schedule in ranked[::-1]})
    common = [form for form in options[0] if all(form in other for other in options)]
    if (best := min(common, key=lambda form: sum(option[form][0] for option in options), default=None)) is None:
        return
    for use, group, option in zip(sharers, alone, options, strict=True):
        groups[use.plan][use.group] = replace(group, schedule=option[best][1])


def _agree_on_panel(sharers: Sequence[_Use], groups: list[list[Group]]) -> None:
    tilings = [groups[use.plan][use.group].schedule.stages[use.stage] for use in sharers]
    if any(tiling.depth_lanes > 1 for tiling in tilings):  # those read plain rows, whatever their tile
        return
    panel = next(tiling.width for tiling in tilings if tiling.lanes == max(other.lanes for other in tilings))
    for use, tiling in zip(sharers, tilings, strict=True):
        if tiling.width != panel:
            group = groups[use.plan][use.group]
            stages = list(group.schedule.stages)
            stages[use.stage] = replace(tiling, panel=panel, prefetch=False)
            groups[use.plan][use.group] = replace(group, schedule=replace(group.schedule, stages=tuple(stages)))
