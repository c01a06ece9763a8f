"""The ways to run several stages in one kernel, best first by the cost model."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache

from netkiln.rounding import round_up
from netkiln.schedules.cpu.candidates import direct_tilings, generic_tiling
from netkiln.schedules.cpu.chain import is_weight_heavy, rows_held
from netkiln.schedules.cpu.cost import THREADED_WEIGHT, Machine, Residence, stage_cycles
from netkiln.schedules.legality import faults
from netkiln.schedules.records import GroupSchedule, Tiling
from netkiln.schedules.spec import StageSpec

_MOST_BLOCK_VECTORS = 8


@lru_cache(maxsize=1024)
def ranked_chains(specs: tuple[StageSpec, ...], machine: Machine) -> list[tuple[float, GroupSchedule]]:
    found = [_tiled(specs, form, machine) for form in _forms(specs, machine)]
    return sorted((pair for pair in found if pair and not any(faults(specs, pair[1]))), key=lambda pair: pair[0])


def _forms(specs: Sequence[StageSpec], machine: Machine) -> Iterator[GroupSchedule]:
    yield GroupSchedule(band=1)
    if all(spec.is_channelwise for spec in specs[1:]):
        lanes = machine.cpu.lanes()
        vectors = round_up(specs[0].shape[1], lanes) // lanes
        for count in range(1, min(vectors - 1, _MOST_BLOCK_VECTORS) + 1):
            if vectors % count == 0:
                yield GroupSchedule(channels=count * lanes)
                yield GroupSchedule(channels=count * lanes, band=1)


def _tiled(specs: Sequence[StageSpec], form: GroupSchedule, machine: Machine) -> tuple[float, GroupSchedule] | None:
    """The best tile for each stage, given what the chain keeps in cache."""
    share = form.channels / specs[-1].shape[1] if form.channels else 1
    rows = rows_held(specs, form.band)
    held = [
        spec.output.type.nbytes / spec.shape[0] / spec.shape[2] * count * share
        for spec, count in zip(specs, rows, strict=True)
    ]
    weights = sum(operand.type.nbytes for spec in specs for operand in spec.operands if operand.is_constant) * share
    working = sum(held[:-1]) + weights
    total, tilings = 0.0, list[Tiling]()
    for index, spec in enumerate(specs):
        residence = Residence(index > 0, index < len(specs) - 1, working, bool(form.band), round(1 / share))
        options = direct_tilings(spec, machine.cpu) if spec.window else [generic_tiling(spec, machine.cpu)]
        covered = round_up(spec.shape[1], tilings[-1].width) if index and spec.is_channelwise else None
        costed = [
            (stage_cycles(spec, tiling, machine, residence), tiling)
            for tiling in options
            if (tiling.rows == 1 or not form.band)
            and form.channels % tiling.width == 0
            and (covered is None or round_up(spec.shape[1], tiling.width) <= covered)
        ]
        if not costed:
            return None
        cycles, tiling = min(costed, key=lambda pair: pair[0])
        total += cycles
        tilings.append(tiling)
    if form.channels and (not form.band or is_weight_heavy(specs)):  # threads would trade the result between them
        total += specs[-1].output.type.nbytes / 2 / machine.cpu.memory_bytes_per_cycle * THREADED_WEIGHT
    return total, replace(form, stages=tuple(tilings))
