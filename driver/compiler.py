"""`nk.compile`: a network in, a build folder out."""

import os
from pathlib import Path
from typing import Literal

from netkiln.dsl.network import Network
from netkiln.errors import NetkilnError
from netkiln.schedules.assembly import assemble
from netkiln.schedules.file import FILE_NAME, schedule_json
from netkiln.schedules.plan import Plan, ScheduleChoice, plan_network
from netkiln.targets.catalog import find_target
from netkiln.targets.identifiers import library_prefix
from netkiln.targets.library import write_library
from netkiln.workers import compile_kernels


def compile(
    net: Network,
    target: str = "host",
    out: str | os.PathLike[str] | None = None,
    *,
    schedule: ScheduleChoice = "default",
    memory: Literal["pool", "keep"] = "pool",
) -> Path:
    """Builds `net` into the folder `out`, build/NAME by default, and returns that folder.

    It holds libNAME.so, libNAME.a, NAME.h, manifest.json and schedule.json. With `memory="pool"` tensors share one
    arena. With `memory="keep"` nothing is fused, and every layer's output can be read after a run.

    `schedule` is "default", "naive", the name of one of Halide's autoschedulers, the path of a schedule.json, or a
    dict from layers' names to functions that apply Halide directives, with the arguments of `Layer.schedule`.
    """
    if not isinstance(net, Network):
        raise NetkilnError(f"compile takes a Network, not {net!r}; nk.read(path) makes one from a model file")
    if memory not in ("pool", "keep"):
        raise NetkilnError(f"memory must be 'pool' or 'keep', not {memory!r}")
    folder = Path("build", library_prefix(net.name)) if out is None else Path(out)
    build(plan_network(net, find_target(target), keep=memory == "keep", schedule=schedule), folder)
    return folder


def build(plan: Plan, folder: Path) -> None:
    compiled = compile_kernels({group.kernel(plan.target): group.name for group in plan.groups})
    write_library(assemble(plan, compiled), plan.target, folder, {FILE_NAME: schedule_json(plan)})
