"""From a network to its kernels, in running order."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from netkiln.dsl.network import Network
from netkiln.dsl.quantization import lower_to_integers
from netkiln.dsl.rewrites import apply_rules, simplify
from netkiln.dsl.rewrites.attention import attention_in_blocks
from netkiln.dsl.rewrites.precision import store_in_float16, widen_float16
from netkiln.dsl.tensor import Tensor
from netkiln.errors import NetkilnError, ScheduleError
from netkiln.schedules.cpu.cost import Machine
from netkiln.schedules.cpu.defaults import default_groups, default_schedule
from netkiln.schedules.families import WEIGHTS
from netkiln.schedules.file import read_groups
from netkiln.schedules.fusion import Stage, form_stages
from netkiln.schedules.gpu import planning as gpu
from netkiln.schedules.groups import Group
from netkiln.schedules.integers import arithmetic_of
from netkiln.schedules.placement import Placement, place_tensors
from netkiln.schedules.records import AUTOSCHEDULERS, Directives, GroupSchedule
from netkiln.targets.description import Target

ScheduleChoice = str | os.PathLike[str] | Mapping[str, Directives]
NAMED_SCHEDULES = ("default", "naive", *AUTOSCHEDULERS)
#: A library must stay under 2 GiB, which is as far as its code can reach. Packing makes the weights larger.
MAX_WEIGHT_BYTES, MAX_PACKED_BYTES = 3 << 29, 15 << 27


@dataclass(frozen=True)
class Plan:
    #: The rewritten copy of the user's network.
    network: Network
    target: Target
    machine: Machine
    placement: Placement
    groups: tuple[Group, ...]
    #: The operations of the network as the user wrote it.
    operations: int
    #: The tensors that stay readable after a run, by name.
    kept: dict[str, Tensor]


def plan_network(
    net: Network, target: Target, keep: bool = False, schedule: ScheduleChoice = "default", precision: str = "float32"
) -> Plan:
    """With `keep`, layers are neither rewritten nor fused, and each one's output has memory of its own."""
    if not net.outputs:
        raise NetkilnError(f"network {net.name!r} has no outputs; declare one with net.output(name, tensor)")
    if (size := _weight_bytes(net)) > MAX_WEIGHT_BYTES:
        raise NetkilnError(f"network {net.name!r} has {size / 2**30:.1f} GiB of weights, over the limit of 1.5 GiB")
    network = net.copy()
    lower_to_integers(network, arithmetic_of(target), keep)
    computed = set(network.layers())
    kept = {name: tensor for name, tensor in network.names.items() if keep and tensor in computed}
    is_halved = _is_halved(precision, target)
    if not (keep or is_halved or target.gpu) and 2 * size <= MAX_WEIGHT_BYTES:
        apply_rules(network, [widen_float16])
    if not keep:
        simplify(
            network, schedule if isinstance(schedule, Mapping) else (), () if target.gpu else [attention_in_blocks]
        )
    if is_halved:
        store_in_float16(network)
    placement = place_tensors(network, target, keep)
    stages = form_stages(network, placement, fuse=not keep)
    machine = Machine.running(target.cpu, _weight_bytes(network))
    if target.gpu:
        machine = replace(machine, gpu=target.gpu)
        groups = _on_gpu(stages, schedule, machine, keep)
    elif keep and schedule == "default":
        groups = [Group((stage,), default_schedule((stage.spec,), machine)) for stage in stages]
    else:
        groups = _on_cpu(network, stages, schedule, machine)
        if _packed_bytes(groups, target) > MAX_PACKED_BYTES:
            machine = replace(machine, may_enlarge_weights=False)
            groups = _on_cpu(network, stages, schedule, machine)
    if keep and (chained := next((group for group in groups if len(group.stages) > 1), None)):
        raise ScheduleError(f"group {chained.name!r}: field 'stages' must hold one stage, with memory=\"keep\"")
    position = {stage: index for index, stage in enumerate(stages)}
    groups.sort(key=lambda group: position[group.stages[-1]])
    return Plan(network, target, machine, placement, tuple(groups), net.operations, kept)


def _weight_bytes(net: Network) -> int:
    read = {source for tensor in net.layers() for source in tensor.inputs} | set(net.outputs.values())
    return sum(tensor.nbytes for tensor in read if tensor.is_constant)


def _packed_bytes(groups: list[Group], target: Target) -> int:
    packed = {
        stage.operands[WEIGHTS]: spec.operands[WEIGHTS].type.nbytes
        for group in groups
        for stage, spec in zip(group.stages, group.kernel(target).scheduled_stages, strict=True)
        if stage.spec.packs_weights
    }
    return sum(packed.values())


def _is_halved(precision: str, target: Target) -> bool:
    if precision not in ("float32", "float16"):
        raise NetkilnError(f"precision must be 'float32' or 'float16', not {precision!r}")
    if precision == "float16" and not (target.gpu or target.platform.architecture == "aarch64"):
        raise NetkilnError(f"precision 'float16' needs a GPU or a 64-bit Arm CPU, and {target.name} is neither")
    return precision == "float16"


def _on_gpu(stages: list[Stage], schedule: ScheduleChoice, machine: Machine, keep: bool) -> list[Group]:
    assert machine.gpu
    if schedule == "default":
        return gpu.default_groups(stages, machine.gpu, fuse=not keep)
    if isinstance(schedule, Mapping) or schedule in NAMED_SCHEDULES:
        raise ScheduleError("on a GPU target, the schedule is 'default' or a schedule file")
    return read_groups(Path(schedule), stages, machine)


def _on_cpu(network: Network, stages: list[Stage], schedule: ScheduleChoice, machine: Machine) -> list[Group]:
    if schedule == "default":
        return default_groups(stages, machine)
    if isinstance(schedule, Mapping):
        stage_of = {tensor: stage for stage in stages for tensor in stage.layers}
        custom = {}
        for name, directives in schedule.items():
            if (tensor := network.heir(network[name])) not in stage_of:
                raise ScheduleError(f"{name!r} runs no code, so it takes no schedule")
            if not callable(directives) or stage_of[tensor] in custom:
                raise ScheduleError(f"group {stage_of[tensor].name!r} takes one function as its schedule")
            custom[stage_of[tensor]] = Group((stage_of[tensor],), GroupSchedule(method=directives))
        return [*custom.values(), *default_groups([stage for stage in stages if stage not in custom], machine)]
    if schedule in NAMED_SCHEDULES:
        methods = [
            "own" if stage.spec.anchor.has_schedule and schedule != "naive" else str(schedule) for stage in stages
        ]
        return [Group((stage,), GroupSchedule(method=method)) for stage, method in zip(stages, methods, strict=True)]
    if not Path(schedule).exists():
        raise ScheduleError(f"schedule {str(schedule)!r} is neither a file nor one of {', '.join(NAMED_SCHEDULES)}")
    return read_groups(Path(schedule), stages, machine)
