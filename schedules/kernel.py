"""One fused group as one Halide pipeline, and its object code."""

import io
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import halide as hl

from netkiln.rounding import round_up
from netkiln.schedules.cpu.chain import schedule_chain
from netkiln.schedules.cpu.methods import schedule_by_method
from netkiln.schedules.cpu.prefetch import into_l2_cache
from netkiln.schedules.flattening import as_tiled
from netkiln.schedules.gpu import lowering
from netkiln.schedules.layout import ALIGNMENT
from netkiln.schedules.packing import scheduled
from netkiln.schedules.pipeline import define_chain
from netkiln.schedules.records import GroupSchedule
from netkiln.schedules.spec import StageSpec
from netkiln.schedules.statements import allocations
from netkiln.targets.description import Target
from netkiln.targets.peephole import for_wasm_engines
from netkiln.targets.toolchain import assemble

#: The runtime's header before each allocation, its rounding, and what Halide adds for over-reads.
_ALLOCATION_OVERHEAD = 512
_STACK_LIMIT = 16 * 1024


class ObjectCode(NamedTuple):
    code: bytes
    scratch_bytes: int


@dataclass(frozen=True)
class Kernel:
    """All that decides a kernel's code. Its arguments: the thread count, each stage's operands, the output."""

    stages: tuple[StageSpec, ...]
    schedule: GroupSchedule
    target: Target

    @property
    def scheduled_stages(self) -> list[StageSpec]:
        if self.schedule.gpu:
            return lowering.scheduled(self.stages, self.schedule.gpu)
        if self.schedule.method != "tiled":
            return list(self.stages)
        return [
            scheduled(spec, tiling) for spec, tiling in zip(as_tiled(self.stages), self.schedule.stages, strict=True)
        ]

    @property
    def is_builtin(self) -> bool:
        """Whether it holds none of the user's code."""
        layers = (node.layer for spec in self.stages for node in spec.nodes)
        return isinstance(self.schedule.method, str) and all(layer.is_builtin for layer in layers)

    @property
    def is_strict(self) -> bool:
        return any(node.layer.strict_float for spec in self.stages for node in spec.nodes)

    def lower(self, symbol: str) -> hl.Module:
        if self.schedule.gpu:
            return lowering.lower(self.stages, self.schedule.gpu, self.target, symbol)
        stages, operands = define_chain(self.scheduled_stages, self.schedule.stages)
        threads, method = hl.Param(hl.Int(32), "threads", 1), self.schedule.method
        features = ["no_runtime", "no_bounds_query", "user_context", "no_asserts"]
        if self.is_strict:
            features.append("strict_float")
        for operand in operands:
            # Told that the origin is 0, Halide warns whenever its cautious bounds fall below that.
            operand.dim(0).set_min(operand.dim(0).min() // ALIGNMENT * ALIGNMENT)
        target = hl.Target("-".join([self.target.halide, *features]))
        if method == "tiled":
            schedule_chain(stages, self.schedule, threads, self.target.cpu)
        else:
            schedule_by_method(stages[0], operands, method, target, self.target.cpu)
        pipeline = hl.Pipeline(stages[-1].result)
        return pipeline.compile_to_module([threads, *operands], symbol, target, hl.LinkageType.ExternalPlusArgv)

    def compile(self, symbol: str) -> ObjectCode:
        if self.schedule.gpu:
            return ObjectCode(lowering.shader(self.lower(symbol)).to_bytes(), 0)
        with tempfile.TemporaryDirectory() as name:
            text, statement = Path(name, "kernel.s"), Path(name, "kernel.stmt")
            with _without_float16_warning():
                outputs = {hl.OutputFileType.assembly: str(text), hl.OutputFileType.stmt: str(statement)}
                self.lower(symbol).compile(outputs)
            assembly = _with_tasks_numbered(into_l2_cache(text.read_text()))
            is_wasm = self.target.platform.system == "wasm"
            text.write_text(for_wasm_engines(assembly, self.is_strict) if is_wasm else assembly)
            assemble(text, self.target)
            return ObjectCode(text.with_suffix(".o").read_bytes(), _scratch_bytes(statement.read_text()))


@contextmanager
def _without_float16_warning() -> Iterator[None]:
    """Halide prints one for each kernel that converts float16 in software, as a CPU without the instructions must."""
    with redirect_stdout(io.StringIO()) as printed:
        yield
    print(re.sub(r".*float16 type operation is emulated.*\n", "", printed.getvalue()), end="")


def _with_tasks_numbered(assembly: str) -> str:
    """Halide names a parallel loop's function with a count of all the Funcs that this process has made."""
    numbers: dict[str, int] = {}
    return re.sub(r"_par_for_\w+", lambda task: f"_task{numbers.setdefault(task[0], len(numbers))}", assembly)


def _scratch_bytes(statement: str) -> int:
    """What the allocations of constant size ask of `halide_malloc`, were they all alive at once."""
    return sum(
        round_up(size, _ALLOCATION_OVERHEAD) + _ALLOCATION_OVERHEAD
        for _, size, place in allocations(statement)
        if place == "Heap" or (not place and size > _STACK_LIMIT - _ALLOCATION_OVERHEAD)
    )
