"""The schedules that a tuner should try for a group."""

from collections import Counter
from collections.abc import Hashable
from dataclasses import replace

from netkiln.schedules.cpu.defaults import ranked_schedules
from netkiln.schedules.gpu import planning as gpu
from netkiln.schedules.groups import Group
from netkiln.schedules.plan import Plan
from netkiln.schedules.records import GroupSchedule

_CONSIDERED = 400
#: The cost model is least sure between kinds of schedule, so each repeat of a kind ranks as this much slower.
_REPEAT_PENALTY = 0.06
_HOPELESS = 1.8


def alternatives(plan: Plan, group: Group) -> list[GroupSchedule]:
    """Legal schedules other than the group's own, the most promising first."""
    if plan.target.gpu:
        return gpu.alternatives(group, plan.target.gpu)
    if group.schedule.method != "tiled":
        return []
    ranked = ranked_schedules(group.specs, plan.machine, _CONSIDERED)
    seen: Counter[Hashable] = Counter()
    promise = {}
    for cycles, schedule in ranked:
        tiling = schedule.stages[0]
        kind = (tiling.winograd.height, tiling.winograd.width) if tiling.winograd else (tiling.vectors, tiling.outer)
        if cycles <= ranked[0][0] * _HOPELESS:
            promise[replace(schedule, parallel=group.schedule.parallel)] = cycles * (1 + seen[kind] * _REPEAT_PENALTY)
        seen[kind] += 1
    return [schedule for schedule in sorted(promise, key=promise.__getitem__) if schedule != group.schedule]
