"""Groups: the stages that one kernel runs, and which stages can share one."""

from collections.abc import Sequence
from dataclasses import dataclass

from netkiln.dsl.layers.conv import Conv
from netkiln.dsl.layers.elementwise import Elementwise
from netkiln.dsl.layers.quantize import Recode
from netkiln.dsl.layers.views import Slice
from netkiln.dsl.rewrites.matching import is_private
from netkiln.dsl.tensor import Tensor
from netkiln.schedules.fusion import Stage
from netkiln.schedules.kernel import Kernel
from netkiln.schedules.records import GroupSchedule
from netkiln.schedules.spec import StageSpec
from netkiln.targets.description import Target

_MANY_CHANNELS = 16


@dataclass(frozen=True)
class Group:
    stages: tuple[Stage, ...]
    schedule: GroupSchedule

    @property
    def name(self) -> str:
        return self.stages[-1].name

    @property
    def result(self) -> Tensor:
        return self.stages[-1].result

    @property
    def specs(self) -> tuple[StageSpec, ...]:
        return tuple(stage.spec for stage in self.stages)

    @property
    def kinds(self) -> list[str]:
        return [kind for spec in self.specs for kind in spec.kinds]

    @property
    def operations(self) -> int:
        return sum(spec.operations for spec in self.specs)

    @property
    def arguments(self) -> list[Tensor]:
        """The tensors that the kernel reads from memory, then the one that it writes."""
        read = [tensor for index, stage in enumerate(self.stages) for tensor in stage.operands[index > 0 :]]
        return [*read, self.result]

    def kernel(self, target: Target) -> Kernel:
        return Kernel(self.specs, self.schedule, target)


def can_chain(producer: Stage, consumer: Stage) -> bool:
    """Whether `consumer` is a 2-D window over `producer`'s result, which nothing else needs."""
    first, second = producer.spec, consumer.spec
    reads = sum(node.inputs.count(0) for node in second.nodes)
    if consumer.operands[:1] != (producer.result,) or reads > 1 or consumer.operands.count(producer.result) > 1:
        return False
    if len(second.window) != 2 or min(*first.shape[2:], *second.shape[2:]) == 1 or not is_private(producer.result):
        return False
    if any(node.layer.strict_float or node.layer.has_schedule for spec in (first, second) for node in spec.nodes):
        return False
    is_planar = any(operand.type.rank == 4 and not operand.layout.is_contiguous(1) for operand in first.operands[:1])
    if not first.window and first.shape[1] >= _MANY_CHANNELS and is_planar:
        return False  # alone it can transpose in registers, where a chain would gather
    is_dense = isinstance(second.anchor, Conv) and second.anchor.groups == 1
    if first.window or isinstance(first.anchor, Recode):
        return is_dense or second.is_channelwise
    return is_dense and isinstance(first.anchor, Elementwise | Slice)


def chains(stages: Sequence[Stage]) -> list[list[Stage]]:
    """Divides stages into the longest runs that could each share a kernel."""
    ending_in: dict[Tensor, list[Stage]] = {}
    for stage in stages:
        before = ending_in.get(stage.operands[0]) if stage.operands else None
        run = ending_in.pop(stage.operands[0]) if before and can_chain(before[-1], stage) else []
        run.append(stage)
        ending_in[stage.result] = run
    return list(ending_in.values())
