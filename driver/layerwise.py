"""Looks inside a run: the value of every layer, or of every fused group, so that a fault can be placed."""

import tempfile
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

from netkiln.child import Child
from netkiln.compiler import build
from netkiln.schedules.plan import Plan
from netkiln.targets.model import Model, load
from netkiln.targets.runners import Array

Tensors = dict[str, Array]


def run_plan(plan: Plan, inputs: Mapping[str, Array], threads: int = 0) -> tuple[Tensors, Tensors]:
    """Builds `plan` and runs it once, in a process that may crash. Returns its outputs and its kept tensors."""
    with tempfile.TemporaryDirectory() as folder:
        build(plan, Path(folder))
        with Child(partial(load, folder, threads)) as child:
            return child.call(Model.run, inputs), child.call(Model.tensors) if plan.kept else {}


def group_results(plan: Plan, inputs: Mapping[str, Array], threads: int = 0) -> Tensors:
    """Each group's result by its name, in running order. The kernels are the plan's own; only addresses change."""
    results = {group.name: group.stages[-1].result for group in plan.groups}
    places = plan.placement.places
    inner = {name: tensor for name, tensor in results.items() if places[tensor].storage.port is None}
    outputs, values = run_plan(replace(plan, kept=inner), inputs, threads)
    values |= {tensor.name: outputs[name] for name, tensor in plan.network.outputs.items()}
    return {name: values[name] for name in results if name in values}
