"""Makes the plans of one library, for several CPUs or sizes, pack their weights alike so that they are stored once.

A packed form is an algorithm, such as a Winograd tile, and a width of panel. For each set of weights the plans take the
form that costs them least together. A register tile can read panels of another width than its own, at some cost.
Levels whose dot products take different numbers of terms cannot share.
"""

import hashlib
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np

from netkiln.dsl.tensor import Tensor
from netkiln.schedules.cpu.cost import Machine
from netkiln.schedules.cpu.defaults import ranked_schedules
from netkiln.schedules.families import WEIGHTS
from netkiln.schedules.groups import Group
from netkiln.schedules.plan import Plan
from netkiln.schedules.records import GroupSchedule, Tiling

#: Smaller weights are not worth a slower kernel.
_LEAST_BYTES = 16 * 1024
#: What a tile pays for reading several panels at once, and for passing over a panel several times.
_WIDER_TILE, _NARROWER_TILE = 1.05, 1.5


class _Form(NamedTuple):
    algorithm: Hashable
    panel: int


#: For each form that a kernel can read: its cycles over its fewest, and its schedule.
_Options = dict[_Form, tuple[float, GroupSchedule]]


class _Use(NamedTuple):
    plan: int
    group: int
    stage: int


def fingerprint(constant: Tensor) -> Hashable:
    """Equal for constants of equal values, whichever network they are in."""
    return constant.type, hashlib.sha256(np.ascontiguousarray(constant.value).data).digest()


def share_weights(plans: Sequence[Plan], is_free: Sequence[bool]) -> list[Plan]:
    """Only the plans that are free may change."""
    groups = [list(plan.groups) for plan in plans]
    uses: dict[Hashable, list[_Use]] = defaultdict(list)
    for number, plan in enumerate(plans):
        for position, group in enumerate(plan.groups):
            for index, stage in enumerate(group.stages):
                is_packed = stage.spec.packs_weights and group.schedule.method == "tiled"
                if is_packed and stage.operands[WEIGHTS].nbytes >= _LEAST_BYTES:
                    uses[fingerprint(stage.operands[WEIGHTS]), stage.spec.terms].append(_Use(number, position, index))
    for sharers in uses.values():
        # Wider vectors are what most machines have, so their level counts for more.
        weights = [plans[use.plan].target.cpu.lanes() for use in sharers]
        held = [groups[use.plan][use.group] for use in sharers]
        if len({_form(group.schedule.stages[use.stage]) for use, group in zip(sharers, held, strict=True)}) == 1:
            continue
        choices = [
            _choices(group, plans[use.plan].machine) if is_free[use.plan] else [(1.0, group.schedule)]
            for use, group in zip(sharers, held, strict=True)
        ]
        forms = dict.fromkeys(
            _form(s.stages[use.stage]) for use, own in zip(sharers, choices, strict=True) for _, s in own
        )
        options = [_options(own, use.stage, forms) for use, own in zip(sharers, choices, strict=True)]
        given = {
            _form(g.schedule.stages[use.stage]) for use, g in zip(sharers, held, strict=True) if not is_free[use.plan]
        }
        common = [form for form in forms if all(form in own for own in options) and given <= {form}]
        costs = {form: sum(own[form][0] * w for own, w in zip(options, weights, strict=True)) for form in common}
        if best := min(costs, key=costs.__getitem__, default=None):
            for use, group, own in zip(sharers, held, options, strict=True):
                groups[use.plan][use.group] = replace(group, schedule=own[best][1])
    return [replace(plan, groups=tuple(changed)) for plan, changed in zip(plans, groups, strict=True)]


def _form(tiling: Tiling) -> _Form:
    if tiling.depth_lanes > 1:  # it reads plain rows, whatever its tile
        return _Form("rows", 0)
    return _Form(tiling.winograd and (tiling.winograd.height, tiling.winograd.width), tiling.width)


def _choices(group: Group, machine: Machine) -> list[tuple[float, GroupSchedule]]:
    """The best schedule for each form, with prefetching and without. A chain's tiles depend on each other, so stay."""
    if len(group.stages) > 1:
        return [(1, group.schedule)]
    ranked = ranked_schedules((group.stages[0].spec,), machine, None)
    best = {(_form(s.stages[0]), s.stages[0].prefetch): (cycles / ranked[0][0], s) for cycles, s in ranked[::-1]}
    return list(best.values())


def _options(choices: Sequence[tuple[float, GroupSchedule]], stage: int, forms: Iterable[_Form]) -> _Options:
    options: _Options = {}
    for form, (cycles, schedule) in product(forms, choices):
        tiling = schedule.stages[stage]
        if form != _form(tiling):
            if form.algorithm != _form(tiling).algorithm or tiling.prefetch or form.panel % tiling.lanes:
                continue
            cycles *= _NARROWER_TILE if tiling.width % form.panel else _WIDER_TILE
            tilings = (replace(t, panel=form.panel) if i == stage else t for i, t in enumerate(schedule.stages))
            schedule = replace(schedule, stages=tuple(tilings))
        if form not in options or cycles < options[form][0]:
            options[form] = cycles, schedule
    return options
