"""Gives a plan's tensors their addresses, and so makes the program that a target links."""

from collections.abc import Hashable, Mapping
from typing import NamedTuple

from netkiln.dsl.tensor import Tensor
from netkiln.dsl.types import Array
from netkiln.schedules.groups import Group
from netkiln.schedules.kernel import Kernel, ObjectCode
from netkiln.schedules.layout import ALIGNMENT
from netkiln.schedules.packing import pack
from netkiln.schedules.placement import Storage
from netkiln.schedules.plan import Plan
from netkiln.schedules.spec import StageSpec
from netkiln.targets.arena import Block, plan_arena, round_up, stack_blocks
from netkiln.targets.identifiers import library_prefix
from netkiln.targets.manifest import KeptTensor, Manifest, Port, StepSummary
from netkiln.targets.program import ARENA, FIRST_PORT, SLACK_BYTES, WEIGHTS, Argument, Program, Step


class CompiledKernel(NamedTuple):
    symbol: str
    object: ObjectCode


def arena_blocks(plan: Plan) -> dict[Storage, Block]:
    """The size and lifetime, in steps, of each block of the arena."""
    blocks: dict[Storage, Block] = {}
    for step, group in enumerate(plan.groups):
        for tensor in group.arguments:
            if not tensor.is_constant and (storage := plan.placement.places[tensor].storage).port is None:
                blocks[storage] = Block(storage.size, blocks[storage].first if storage in blocks else step, step)
    return blocks


def assemble(plan: Plan, compiled: Mapping[Kernel, CompiledKernel]) -> Program:
    memory = _Memory(plan)
    steps, summaries = [], []
    for group in plan.groups:
        kernel = group.kernel(plan.target)
        arguments, moved = memory.arguments(group, kernel)
        steps.append(Step(compiled[kernel].symbol, arguments))
        layers = [tensor.layer.kind for stage in group.stages for tensor in stage.layers if tensor.layer]
        summaries.append(StepSummary(group.name, layers, sum(spec.operations for spec in kernel.stages), moved))
    net = plan.network
    manifest = Manifest(
        name=net.name,
        prefix=library_prefix(net.name),
        target=plan.target.name,
        machine=plan.target.machine,
        inputs=[Port(name, list(tensor.shape), tensor.dtype.name) for name, tensor in net.inputs.items()],
        outputs=[Port(name, list(tensor.shape), tensor.dtype.name) for name, tensor in net.outputs.items()],
        operations=plan.operations,
        weight_bytes=memory.weight_bytes + SLACK_BYTES,
        arena_bytes=round_up(memory.arena_bytes + SLACK_BYTES, SLACK_BYTES),
        scratch_bytes=0 if plan.target.gpu else max(kernel.object.scratch_bytes for kernel in compiled.values()),
        steps=summaries,
        kept=[memory.kept(name, tensor) for name, tensor in plan.kept.items()],
    )
    kernels = {kernel.symbol: kernel.object.code for kernel in compiled.values()}
    return Program(manifest, steps, kernels, memory.weights)


class _Memory:
    """The arena, and the weights as they are packed one after another in the order of their first use."""

    def __init__(self, plan: Plan) -> None:
        self.places = plan.placement.places
        self.alignment = plan.target.gpu.alignment if plan.target.gpu else ALIGNMENT
        blocks = arena_blocks(plan)
        offsets, self.arena_bytes = (stack_blocks if plan.kept else plan_arena)(list(blocks.values()), self.alignment)
        self.offsets = dict(zip(blocks, offsets, strict=True))
        self.weights: dict[int, Array] = {}
        self.weight_bytes = 0
        self._packed: dict[Hashable, int] = {}

    def arguments(self, group: Group, kernel: Kernel) -> tuple[tuple[Argument, ...], int]:
        """A kernel's arguments, and the bytes that they cover."""
        arguments, moved = [], 0
        for index, (stage, spec) in enumerate(zip(group.stages, kernel.scheduled_stages, strict=True)):
            for position in range(index > 0, len(stage.operands)):
                tensor, operand = stage.operands[position], spec.operands[position]
                address = self._constant(tensor, spec, position) if tensor.is_constant else self._address(tensor)
                arguments.append(Argument(*address, tensor.dtype.name, ((operand.layout.span, 1),)))
                moved += operand.type.nbytes
        result = group.stages[-1].result
        axes = tuple(zip(result.shape, self.places[result].layout.strides, strict=True))
        return (*arguments, Argument(*self._address(result), result.dtype.name, axes)), moved + result.nbytes

    def kept(self, name: str, tensor: Tensor) -> KeptTensor:
        strides = list(self.places[tensor].layout.strides)
        return KeptTensor(name, list(tensor.shape), tensor.dtype.name, self._address(tensor)[1], strides)

    def _address(self, tensor: Tensor) -> tuple[int, int]:
        place = self.places[tensor]
        if place.storage.port is not None:
            return FIRST_PORT + place.storage.port, place.offset
        return ARENA, self.offsets[place.storage] + place.offset

    def _constant(self, tensor: Tensor, spec: StageSpec, position: int) -> tuple[int, int]:
        operand = spec.operands[position]
        key = (tensor, operand, spec.weight_form if operand.layout.panel else None)
        if key not in self._packed:
            self._packed[key] = self.weight_bytes
            self.weights[self.weight_bytes] = image = pack(tensor.value, spec, position)
            self.weight_bytes += round_up(image.nbytes, self.alignment)
        return WEIGHTS, self._packed[key]
