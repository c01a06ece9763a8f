"""`nk.inspect`: what a network holds, and what the compiler makes of it. Nothing is linked."""

import re
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import halide as hl

from netkiln.dsl.network import Network
from netkiln.errors import NetkilnError, did_you_mean
from netkiln.schedules.assembly import arena_blocks
from netkiln.schedules.blueprint import plan_library
from netkiln.schedules.groups import Group
from netkiln.schedules.layout import ALIGNMENT
from netkiln.schedules.plan import Plan, ScheduleChoice
from netkiln.subject import ModelLike, Shapes, open_subject
from netkiln.targets.arena import plan_arena
from netkiln.targets.catalog import find_target

_LOOP_NEST_LINE = re.compile(r"\s*(external\w* func|internal func|produce |allocate |(\w+ )?for \(|gpu_\w+)")


@dataclass(frozen=True)
class ArenaBlock:
    """`size` bytes at `offset`, in use from step `first` to step `last`."""

    offset: int
    size: int
    first: int
    last: int

    @property
    def end(self) -> int:
        return self.offset + self.size


@dataclass(frozen=True)
class Inspection:
    """`network` is as the user wrote it. `plan.groups` are its kernels, in running order."""

    network: Network
    plan: Plan

    @property
    def weight_bytes(self) -> int:
        """The constants that layers read, before packing."""
        return sum({x: x.nbytes for layer in self.network.layers() for x in layer.inputs if x.is_constant}.values())

    @property
    def arena_bytes(self) -> int:
        return max((block.end for block in arena_map(self.plan)), default=0)

    @property
    def live_bytes(self) -> int:
        """The largest set of tensors alive at once, which no arena can be smaller than."""
        live = [0] * len(self.plan.groups)
        for size, first, last in arena_blocks(self.plan).values():
            for step in range(first, last + 1):
                live[step] += size
        return max(live, default=0)

    def group(self, name: str) -> Group:
        """A fused group, by the name of any layer in it, or else by its step number."""
        groups = {str(step): group for step, group in enumerate(self.plan.groups)}
        owners = {tensor: group for group in self.plan.groups for stage in group.stages for tensor in stage.layers}
        groups |= {tensor.name: group for tensor, group in owners.items()}
        groups |= {stage.name: group for group in self.plan.groups for stage in group.stages}
        network = self.plan.network
        if name in network.names and (heir := network.heir(network[name])) in owners:
            return owners[heir]
        if name not in groups:
            raise NetkilnError(f"no kernel runs a layer named {name!r}{did_you_mean(name, groups)}")
        return groups[name]

    def statement(self, group: str) -> str:
        """The group's kernel as Halide lowered it."""
        return self._emit(group, hl.OutputFileType.stmt)

    def loop_nest(self, group: str) -> str:
        """The statement's loops and allocations. Unrolled and vector loops are gone by then."""
        lines = [line.removesuffix(" {") for line in self.statement(group).splitlines() if _LOOP_NEST_LINE.match(line)]
        return "\n".join(re.sub(r"^\w+ (func \S+) \(.*", r"\1", line) for line in lines)

    def assembly(self, group: str) -> str:
        return self._emit(group, hl.OutputFileType.assembly)

    def _emit(self, group: str, form: hl.OutputFileType) -> str:
        with tempfile.TemporaryDirectory() as folder:
            self.group(group).kernel(self.plan.target).lower("kernel").compile({form: f"{folder}/kernel"})
            return Path(folder, "kernel").read_text()


def inspect(
    model: ModelLike,
    target: str = "host",
    *,
    schedule: ScheduleChoice = "default",
    shapes: Shapes | None = None,
    outputs: Sequence[str] | None = None,
) -> Inspection:
    """Plans `model` for `target`: a Network, a model file or "file.py:name".

    >>> print(nk.inspect("resnet18.onnx").loop_nest("3"))
    """
    net = open_subject(model, shapes, outputs).network
    return Inspection(net, plan_library(net, find_target(target), schedule=schedule).plans[0])


def arena_map(plan: Plan) -> list[ArenaBlock]:
    blocks = list(arena_blocks(plan).values())
    offsets, _ = plan_arena(blocks, ALIGNMENT)
    return [ArenaBlock(offset, *block) for offset, block in zip(offsets, blocks, strict=True)]
