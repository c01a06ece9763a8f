"""The GPU schedule that suits any layer: one thread for each output."""

import halide as hl

from netkiln.schedules.pipeline import StageFuncs
from netkiln.targets.gpu.description import Gpu


def schedule_on_gpu(stage: StageFuncs, gpu: Gpu) -> None:
    at = stage.result.args()
    order = [at[axis] for axis in stage.spec.output.layout.order]
    _one_thread_each(stage.result, order, gpu)
    if stage.accumulates:
        return  # each thread keeps its own sum
    for step in stage.steps:
        step.compute_root()
        _one_thread_each(step, step.args(), gpu)
        for index in range(step.num_update_definitions()):
            pure = [
                v
                for v, used in zip(step.args(), step.update_args(index), strict=True)
                if repr(hl.Expr(v)) == repr(used)
            ]
            _one_thread_each(step.update(index), pure, gpu)


def _one_thread_each(stage: hl.Func | hl.Stage, variables: list[hl.Var], gpu: Gpu) -> None:
    if not variables:
        stage.gpu_single_thread()
        return
    item, block, thread = variables[0], hl.Var("block"), hl.Var("thread")
    for variable in variables[1:]:
        stage.fuse(item, variable, item)
    stage.gpu_tile(item, block, thread, gpu.threads_per_block, hl.TailStrategy.GuardWithIf)
