"""Builds the Halide Funcs of one kernel, with every extent and stride a constant."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import halide as hl

from netkiln.dsl.layer import Index, Source, coordinates, instantiate
from netkiln.dsl.layers.conv import Conv
from netkiln.dsl.types import HALIDE_TYPES, Shape
from netkiln.rounding import round_up
from netkiln.schedules.families import WEIGHTS
from netkiln.schedules.records import Tiling
from netkiln.schedules.spec import Operand, StageSpec


@dataclass(frozen=True)
class StageFuncs:
    """A stage's result, and the steps of its anchor. `extents` is what the result is computed over."""

    spec: StageSpec
    result: hl.Func
    steps: tuple[hl.Func, ...]
    extents: Shape
    weights: hl.ImageParam | None = None

    @property
    def accumulates(self) -> bool:
        """Whether the only step is one reduction for each element of the result."""
        if len(self.steps) != 1 or self.steps[0].num_update_definitions() != 1:
            return False
        return list(map(repr, self.steps[0].update_args(0))) == [repr(hl.Expr(at)) for at in self.result.args()]


def define_chain(specs: Sequence[StageSpec], tilings: Sequence[Tiling]) -> tuple[list[StageFuncs], list[hl.ImageParam]]:
    """Each stage's Funcs, and the kernel's inputs. Each later stage's first operand is the stage before it."""
    stages: list[StageFuncs] = []
    parameters: list[hl.ImageParam] = []
    for spec, tiling, consumer in zip(specs, tilings, [*specs[1:], None], strict=True):
        axis = padded_axis(spec, tiling, consumer)
        overrun = axis if axis is not None and spec.shape[axis] % tiling.width else None
        sources = []
        for position, operand in enumerate(spec.operands):
            if stages and position == 0:
                sources.append(Source(operand.type, stages[-1].result.__getitem__))
                continue
            parameters.append(hl.ImageParam(HALIDE_TYPES[operand.type.dtype], 1, f"operand{len(parameters)}"))
            source = _in_memory(parameters[-1], operand, tiling)
            sources.append(source if overrun is None or _may_overrun(spec, position, overrun) else source.clamped())
        weights = parameters[WEIGHTS - len(spec.operands)] if spec.packs_weights else None
        stages.append(replace(_define_stage(spec, tiling, sources), weights=weights))
    _pin_output(stages[-1])
    return stages, parameters


def padded_axis(spec: StageSpec, tiling: Tiling, consumer: StageSpec | None) -> int | None:
    """The axis along which the last tile computes channels that do not exist, unless it happens to fit."""
    return 1 if consumer and consumer.is_channelwise and tiling.axis == 1 else spec.channel_axis


def _in_memory(parameter: hl.ImageParam, operand: Operand, tiling: Tiling) -> Source:
    parameter.dim(0).set_min(0)
    parameter.set_host_alignment(operand.layout.alignment)

    def load(index: Index) -> hl.Expr:
        return parameter[operand.layout.offset(index)]

    return Source(operand.type, load, (tiling.axis, tiling.width))


def _define_stage(spec: StageSpec, tiling: Tiling, sources: list[Source]) -> StageFuncs:
    steps: tuple[hl.Func, ...] = ()
    for node in spec.nodes:
        value, more = instantiate(node.layer, node.type, [sources[position] for position in node.inputs])
        steps += more
        # Only elementwise layers of the same shape read this, so always at the same coordinates.
        sources.append(Source(node.type, lambda _, value=value: value))  # type: ignore[misc]
    result = hl.Func(spec.anchor.kind if spec.anchor.is_builtin else "custom")
    result[coordinates(len(spec.shape))] = value
    if tiling.transposed:
        steps, result = (*steps, result), hl.Func("turned")
        result[coordinates(len(spec.shape))] = steps[-1][coordinates(len(spec.shape))]
    extents = list(spec.shape)
    if (axis := spec.channel_axis) is not None:  # whole vectors are cheaper than masked ones
        extents[axis] = min(round_up(extents[axis], tiling.lanes), spec.output.layout.room[axis])
    return StageFuncs(spec, result, steps, tuple(extents))


def _may_overrun(spec: StageSpec, position: int, along: int) -> bool:
    """Whether channels past the last, along that axis of the result, read only memory that is safe to read."""
    if position == 0 and isinstance(spec.anchor, Conv) and spec.anchor.groups > 1 and not spec.is_channelwise:
        return False
    layout, axes = spec.operands[position].layout, spec.axes_along(position, along)
    return bool(layout.panel) or all(layout.has_slack and layout.is_contiguous(axis) for axis in axes)


def _pin_output(stage: StageFuncs) -> None:
    buffer, layout = stage.result.output_buffer(), stage.spec.output.layout
    buffer.set_host_alignment(layout.alignment)
    for axis, (extent, stride) in enumerate(zip(stage.extents, layout.strides, strict=True)):
        buffer.dim(axis).set_bounds(0, extent).set_stride(stride or hl.Expr())
