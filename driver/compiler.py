"""`nk.compile`: a network in, a build folder out."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from netkiln.dsl.network import Network
from netkiln.dsl.training.routines import Training
from netkiln.errors import NetkilnError
from netkiln.schedules.assembly import assemble
from netkiln.schedules.blueprint import Blueprint, plan_library
from netkiln.schedules.plan import Plan, ScheduleChoice
from netkiln.schedules.training import join_routines, plan_training
from netkiln.targets.catalog import find_target
from netkiln.targets.identifiers import library_prefix
from netkiln.targets.library import write_library
from netkiln.workers import compile_kernels


def compile(
    net: Network | Sequence[Network],
    target: str = "host",
    out: str | os.PathLike[str] | None = None,
    *,
    schedule: ScheduleChoice = "default",
    memory: Literal["pool", "keep", "train"] = "pool",
    max_batch: int | None = None,
    precision: Literal["float32", "float16"] = "float32",
    loss: Literal["cross_entropy", "mse"] | None = None,
    trainable: Sequence[str] | None = None,
) -> Path:
    """Builds `net` into the folder `out`, build/NAME by default, and returns that folder.

    It holds libNAME.so, libNAME.a, NAME.h, manifest.json and schedule.json. With `memory="pool"` tensors share one
    arena. With `memory="keep"` nothing is fused, and every layer's output can be read after a run.

    A list of networks is one model at several input sizes, which share the weights. With `max_batch`, a network that
    is declared for one item runs any number up to that in one call.
    With `precision="float16"`, weights and feature maps are stored in half precision; sums stay in float32.

    With `memory="train"` the library also learns, by `loss`, the weights of the layers that `trainable` names, or all.

    `schedule` is "default", "naive", the name of one of Halide's autoschedulers, the path of a schedule.json, or a
    dict from layers' names to functions that apply Halide directives, with the arguments of `Layer.schedule`.
    """
    sizes = list(net) if isinstance(net, list | tuple) else [net]
    if not (networks := [size for size in sizes if isinstance(size, Network)]) or len(networks) < len(sizes):
        raise NetkilnError(f"compile takes a Network, not {net!r}; nk.read(path) makes one from a model file")
    if memory not in ("pool", "keep", "train"):
        raise NetkilnError(f"memory must be 'pool', 'keep' or 'train', not {memory!r}")
    folder = output_folder(networks[0], out)
    if memory == "train":
        if len(networks) > 1 or (max_batch, schedule, precision) != (None, "default", "float32"):
            raise NetkilnError("memory='train' takes one network, and the default max_batch, schedule and precision")
        training = Training(networks[0], loss, trainable)
        build(plan_training(training, find_target(target)), folder, training)
    elif loss is not None or trainable is not None:
        raise NetkilnError("loss and trainable need memory='train'")
    else:
        build(plan_library(networks, find_target(target), memory == "keep", schedule, max_batch, precision), folder)
    return folder


def output_folder(net: Network, out: str | os.PathLike[str] | None) -> Path:
    return Path("build", library_prefix(net.name)) if out is None else Path(out)


def build(planned: Blueprint | Plan, folder: Path, training: Training | None = None) -> None:
    blueprint = Blueprint.of(planned)
    names = {group.kernel(plan.target): group.name for plan in blueprint.plans for group in plan.groups}
    program = assemble(blueprint, compile_kernels(names))
    if training:
        write_library(join_routines(program, training), blueprint.target, folder, {})
    else:
        write_library(program, blueprint.target, folder, dict(blueprint.schedule_files()))
