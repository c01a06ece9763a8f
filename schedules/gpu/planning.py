"""A GPU's groups and their schedules: by default, as a schedule file edits them, and as a tuner tries them."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

from netkiln.errors import ScheduleError
from netkiln.schedules.fusion import Stage
from netkiln.schedules.gpu.candidates import ranked_tilings
from netkiln.schedules.gpu.cost import product_cycles
from netkiln.schedules.gpu.legality import can_fuse, faults, needs_cpu
from netkiln.schedules.gpu.product import divide
from netkiln.schedules.gpu.records import GpuTiling
from netkiln.schedules.groups import Group, can_chain
from netkiln.schedules.records import GroupSchedule, Tiling
from netkiln.schedules.spec import StageSpec
from netkiln.targets.gpu.description import Gpu

_ALTERNATIVES = 24


def default_groups(stages: Sequence[Stage], gpu: Gpu, fuse: bool = True) -> list[Group]:
    groups = {stage.result: Group((stage,), default_schedule((stage.spec,), gpu)) for stage in stages}
    for stage in stages if fuse and not gpu.is_cpu else ():
        before = groups.get(stage.operands[0]) if stage.operands else None
        if before and can_chain(producer := before.stages[-1], stage) and _gains(producer.spec, stage.spec, gpu):
            del groups[producer.result]
            groups[stage.result] = Group((producer, stage), default_schedule((producer.spec, stage.spec), gpu))
    return list(groups.values())


def _gains(producer: StageSpec, consumer: StageSpec, gpu: Gpu) -> bool:
    """Whether saving a launch is worth computing the producer again for each panel of the consumer's channels."""
    if not can_fuse(producer, consumer) or not ranked_tilings((producer, consumer), gpu):
        return False
    return _cycles((producer, consumer), gpu) < _cycles((consumer,), gpu) + gpu.launch + 2 * gpu.latency


def _cycles(specs: tuple[StageSpec, ...], gpu: Gpu) -> float:
    work = divide(specs, ranked_tilings(specs, gpu)[0], gpu)
    assert work
    return product_cycles(work, gpu, specs[:-1])


def default_schedule(specs: tuple[StageSpec, ...], gpu: Gpu) -> GroupSchedule:
    """A layer stays on the CPU if it is a sequential loop, such as suppression, or has a type that the GPU lacks."""
    anchor = specs[0].anchor
    if (anchor.is_builtin and anchor.has_schedule) or needs_cpu(specs[0], gpu):
        return GroupSchedule(method="own" if anchor.has_schedule else "naive")
    return _on_gpu(specs, next(iter(ranked_tilings(specs, gpu)), GpuTiling()))


def _on_gpu(specs: Sequence[StageSpec], tiling: GpuTiling) -> GroupSchedule:
    return GroupSchedule((Tiling(),) * len(specs), method="gpu", gpu=tiling)


def edited(group: Group, changes: Mapping[str, Any], gpu: Gpu) -> Group:
    """The group with a schedule file's `method` and `gpu`. The cost model fills in the fields that are left open."""
    specs, given = group.specs, changes.get("gpu", {})
    anchor = specs[0].anchor

    def refuse(field: str, rule: str) -> ScheduleError:
        return ScheduleError(f"group {group.name!r}: field {field!r} must be {rule}")

    on_cpu = [] if len(specs) > 1 else ["own" if anchor.has_schedule else "naive"]
    methods = on_cpu if needs_cpu(specs[0], gpu) else ["gpu", *on_cpu]
    if (method := changes.get("method", "gpu" if given else group.schedule.method)) not in methods:
        raise refuse("method", f"one of {', '.join(methods)}")
    if method != "gpu":
        return Group(group.stages, GroupSchedule(method=method))
    for key, value in given.items():
        if type(value) is not type(getattr(GpuTiling, key, None)) or key not in asdict(GpuTiling()):
            raise refuse("gpu", f"an object with fields like these: {asdict(GpuTiling())}")
    ranked = ranked_tilings(specs, gpu) or [GpuTiling()]
    tiling = next((tiling for tiling in ranked if replace(tiling, **given) == tiling), replace(ranked[0], **given))
    for field, rule in faults(specs, tiling, gpu):
        raise refuse(f"gpu.{field}", rule)
    return Group(group.stages, _on_gpu(specs, tiling))


def alternatives(group: Group, gpu: Gpu) -> list[GroupSchedule]:
    specs = group.specs
    tilings = ranked_tilings(specs, gpu)[:_ALTERNATIVES] if group.schedule.gpu else []
    return [_on_gpu(specs, tiling) for tiling in tilings if tiling != group.schedule.gpu]
