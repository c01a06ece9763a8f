"""Schedules that are not ours: plain loops, a layer's or a user's own directives, and Halide's autoschedulers."""

from collections.abc import Sequence
from pathlib import Path

import halide as hl
import numpy as np
from numpy.lib.stride_tricks import as_strided

from netkiln.schedules.pipeline import StageFuncs
from netkiln.schedules.records import AUTOSCHEDULERS, Directives
from netkiln.targets.description import Cpu


def schedule_by_method(
    stage: StageFuncs, operands: Sequence[hl.ImageParam], method: str | Directives, target: hl.Target, cpu: Cpu
) -> None:
    anchor = stage.spec.anchor
    if method == "naive":
        _plain_loops(stage)
    elif method in AUTOSCHEDULERS:
        _autoschedule(stage, operands, str(method), target)
    else:
        directives = anchor.schedule if isinstance(method, str) else method
        directives(stage.result, stage.steps, tuple(stage.result.args()), cpu.lanes())
    if method != "naive" and not (method == "own" and anchor.is_builtin):
        _rehearse(stage, operands)


def _plain_loops(stage: StageFuncs) -> None:
    at = stage.result.args()
    if len(order := stage.spec.output.layout.order) > 1:
        stage.result.reorder(*(at[axis] for axis in order))
    if not stage.accumulates:
        for step in stage.steps:
            step.compute_root()


def _autoschedule(stage: StageFuncs, operands: Sequence[hl.ImageParam], name: str, target: hl.Target) -> None:
    hl.load_plugin(str(next(Path(hl.install_dir()).glob(f"*/*autoschedule_{name}.*"))))
    stage.result.set_estimates([(0, extent) for extent in stage.extents])
    for parameter, operand in zip(operands, stage.spec.operands, strict=True):
        parameter.set_estimates([(0, operand.layout.span)])
    hl.Pipeline(stage.result).apply_autoscheduler(
        target, hl.AutoschedulerParams(name.capitalize(), {"parallelism": "4"})
    )


def _rehearse(stage: StageFuncs, operands: Sequence[hl.ImageParam]) -> None:
    """Runs once on zeros with Halide's checks on, since the kernel that ships has none to catch a bad split."""
    arrays = [
        np.zeros(operand.layout.span + 64, operand.type.dtype) for operand in (*stage.spec.operands, stage.spec.output)
    ]
    *inputs, flat = (array[-array.ctypes.data % 64 // array.itemsize :][: len(array) - 64] for array in arrays)
    output = as_strided(flat, stage.extents, [stride * flat.itemsize for stride in stage.spec.output.layout.strides])
    kernel = stage.result.compile_to_callable(list(operands), hl.get_host_target())
    kernel(*map(hl.Buffer, inputs), hl.Buffer(output, reverse_axes=False))
