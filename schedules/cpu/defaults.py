"""The default schedule: which stages share a kernel, and how each is tiled."""

from collections.abc import Sequence

from netkiln.schedules.cpu.candidates import generic_tiling, ranked_tilings
from netkiln.schedules.cpu.cost import Machine
from netkiln.schedules.records import GroupSchedule
from netkiln.schedules.spec import StageSpec

#: Work shorter than this many cycles ends before another core could be told of it.
_LEAST_PARALLEL_CYCLES = 12_000


def default_schedule(specs: Sequence[StageSpec], machine: Machine) -> GroupSchedule:
    (spec,) = specs
    if spec.channel_axis is None:
        size = max(operand.type.size for operand in (*spec.operands, spec.output))
        return GroupSchedule((generic_tiling(spec, machine.cpu),), parallel=size / 4 > _LEAST_PARALLEL_CYCLES)
    cycles, tiling = ranked_tilings(spec, machine)[0]
    return GroupSchedule((tiling,), parallel=cycles > _LEAST_PARALLEL_CYCLES)
