"""Gives the tensors of a library's plans their addresses, and so makes the program that a target links."""

from collections.abc import Callable, Hashable, Mapping
from functools import cache, partial
from typing import NamedTuple

from netkiln.dsl.tensor import Tensor
from netkiln.dsl.types import Array
from netkiln.errors import BuildError
from netkiln.rounding import round_up
from netkiln.schedules.blueprint import Blueprint
from netkiln.schedules.groups import Group
from netkiln.schedules.kernel import Kernel, ObjectCode
from netkiln.schedules.layout import ALIGNMENT
from netkiln.schedules.packing import pack, packed_form
from netkiln.schedules.placement import Storage
from netkiln.schedules.plan import MAX_PACKED_BYTES, Plan
from netkiln.schedules.sharing import fingerprint
from netkiln.schedules.spec import Operand, StageSpec
from netkiln.targets.arena import Block, plan_arena, stack_blocks
from netkiln.targets.identifiers import library_prefix
from netkiln.targets.manifest import Entry, KeptTensor, Manifest, Port, StepSummary
from netkiln.targets.program import ARENA, FIRST_PORT, SLACK_BYTES, WEIGHTS, Argument, Level, Program, Step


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


def assemble(blueprint: Blueprint, compiled: Mapping[Kernel, CompiledKernel]) -> Program:
    target, name = blueprint.target, blueprint.plans[0].network.name
    alignment = target.gpu.alignment if target.gpu else ALIGNMENT
    weights = _Weights(blueprint.plans, alignment)
    if weights.size > MAX_PACKED_BYTES:
        raise BuildError(
            f"the packed weights of {name!r} take {weights.size / 2**30:.2f} GiB, over the limit of 1.875 GiB; "
            "build for one level of CPU, or turn Winograd off in a schedule file"
        )
    levels = [
        {entry: _Addresses(plan, weights, alignment) for entry, plan in level.items()} for level in blueprint.levels
    ]
    targets = [next(iter(level.values())).target for level in blueprint.levels]
    arena_bytes = max(addresses.arena_bytes for level in levels for addresses in level.values())
    public = list(levels[0])[: len(levels[0]) // (1 + len(blueprint.blocks))]
    manifest = Manifest(
        name=name,
        prefix=library_prefix(name),
        target=target.name,
        machine=target.machine,
        levels=[level.name for level in targets],
        max_batch=blueprint.max_batch,
        weight_bytes=weights.size + SLACK_BYTES,
        arena_bytes=round_up(arena_bytes + SLACK_BYTES, SLACK_BYTES),
        scratch_bytes=max(kernel.object.scratch_bytes for kernel in compiled.values()),
        state_bytes=0,
        entries=[_entry(entry, [level[entry] for level in levels]) for entry in public],
    )
    code = [
        Level(level_target, [addresses.steps(compiled) for addresses in level.values()])
        for level_target, level in zip(targets, levels, strict=True)
    ]
    kernels = {made.symbol: made.object.code for kernel, made in compiled.items() if not kernel.schedule.gpu}
    shaders = {made.symbol: made.object.code for kernel, made in compiled.items() if kernel.schedule.gpu}
    return Program(manifest, code, kernels, weights.packers, shaders=shaders, blocks=blueprint.blocks)


def _entry(name: str, levels: list["_Addresses"]) -> Entry:
    plan = levels[0].plan
    inputs, outputs = (
        [Port(port, list(tensor.shape), tensor.dtype.name) for port, tensor in ports.items()]
        for ports in (plan.network.inputs, plan.network.outputs)
    )
    steps = {level.plan.target.name: [_summary(group, level.plan) for group in level.plan.groups] for level in levels}
    kept = {level.plan.target.name: level.kept() for level in levels}
    return Entry(name, inputs, outputs, plan.operations, steps, kept)


def _summary(group: Group, plan: Plan) -> StepSummary:
    moved = sum(read.operand.type.nbytes for read in _reads(group, plan)) + group.result.nbytes
    return StepSummary(group.name, group.kinds, group.operations, moved)


class _Read(NamedTuple):
    """A tensor that a kernel reads from memory, as the operand at `position` of a scheduled stage."""

    tensor: Tensor
    spec: StageSpec
    position: int

    @property
    def operand(self) -> Operand:
        return self.spec.operands[self.position]


def _reads(group: Group, plan: Plan) -> list[_Read]:
    return [
        _Read(stage.operands[position], spec, position)
        for index, (stage, spec) in enumerate(
            zip(group.stages, group.kernel(plan.target).scheduled_stages, strict=True)
        )
        for position in range(index > 0, len(stage.operands))
    ]


class _Weights:
    """Each packed form of each constant, once, in the order of first use."""

    def __init__(self, plans: list[Plan], alignment: int) -> None:
        self._identity: Callable[[Tensor], Hashable] = cache(fingerprint) if len(plans) > 1 else id
        forms: dict[Hashable, _Read] = {}
        for read in (read for plan in plans for group in plan.groups for read in _reads(group, plan)):
            # Tiles of different widths read different amounts of padding after the last panel.
            if read.tensor.is_constant and forms.setdefault(key := self._key(read), read) is not read:
                forms[key] = max(forms[key], read, key=lambda form: form.operand.layout.span)
        blocks = [Block(read.operand.layout.span * read.operand.type.dtype.itemsize, 0, 0) for read in forms.values()]
        offsets, self.size = stack_blocks(blocks, alignment)
        self._offsets = dict(zip(forms, offsets, strict=True))
        self.packers: dict[int, Callable[[], Array]] = {
            offset: partial(pack, read.tensor.value, read.spec, read.position)
            for offset, read in zip(offsets, forms.values(), strict=True)
        }

    def offset(self, read: _Read) -> int:
        return self._offsets[self._key(read)]

    def _key(self, read: _Read) -> Hashable:
        return self._identity(read.tensor), packed_form(read.spec, read.position)


class _Addresses:
    """Where one plan's tensors lie."""

    def __init__(self, plan: Plan, weights: _Weights, alignment: int) -> None:
        self.plan, self._weights, self._places = plan, weights, plan.placement.places
        blocks = arena_blocks(plan)
        offsets, self.arena_bytes = (stack_blocks if plan.kept else plan_arena)(list(blocks.values()), alignment)
        self._offsets = dict(zip(blocks, offsets, strict=True))

    def steps(self, compiled: Mapping[Kernel, CompiledKernel]) -> list[Step]:
        groups, target = self.plan.groups, self.plan.target
        return [Step(compiled[group.kernel(target)].symbol, self._arguments(group)) for group in groups]

    def kept(self) -> list[KeptTensor]:
        return [
            KeptTensor(name, [*t.shape], t.dtype.name, self._address(t)[1], [*self._places[t].layout.strides])
            for name, t in self.plan.kept.items()
        ]

    def _arguments(self, group: Group) -> tuple[Argument, ...]:
        arguments = []
        for read in _reads(group, self.plan):
            address = (WEIGHTS, self._weights.offset(read)) if read.tensor.is_constant else self._address(read.tensor)
            arguments.append(Argument(*address, read.operand.type.dtype.name, ((read.operand.layout.span, 1),)))
        result = group.result
        axes = tuple(zip(result.shape, self._places[result].layout.strides, strict=True))
        return (*arguments, Argument(*self._address(result), result.dtype.name, axes))

    def _address(self, tensor: Tensor) -> tuple[int, int]:
        place = self._places[tensor]
        if place.storage.port is not None:
            return FIRST_PORT + place.storage.port, place.offset
        return ARENA, self._offsets[place.storage] + place.offset
