"""Looks inside a run: the value of every layer, or of every fused group, so that a fault can be placed."""

import tempfile
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

from netkiln.child import Child
from netkiln.compiler import build
from netkiln.schedules.blueprint import Blueprint
from netkiln.schedules.plan import Plan
from netkiln.targets.model import Model, load
from netkiln.targets.runners import Array

Tensors = dict[str, Array]


class Outcome(NamedTuple):
    outputs: Tensors
    kept: Tensors
    #: The plan that ran, where a library holds several levels.
    plan: Plan


def run_plan(
    planned: Blueprint | Plan, inputs: Mapping[str, Array], threads: int = 0, on: str | None = None
) -> Outcome:
    """Builds `planned` and runs it once, in a process that may crash."""
    blueprint = Blueprint.of(planned)
    with tempfile.TemporaryDirectory() as folder:
        build(blueprint, Path(folder))
        with Child(partial(load, folder, threads, on=on)) as child:
            plan = blueprint.first_plan(child.call(attrgetter("level")))
            return Outcome(child.call(Model.run, inputs), child.call(Model.tensors) if plan.kept else {}, plan)


def group_results(plan: Plan, inputs: Mapping[str, Array], threads: int = 0, on: str | None = None) -> Tensors:
    """Each group's result by that tensor's name, in order. The kernels are the plan's own; only addresses change."""
    results = {group.result.name: group.result for group in plan.groups}
    places = plan.placement.places
    inner = {name: tensor for name, tensor in results.items() if places[tensor].storage.port is None}
    outputs, values, _ = run_plan(replace(plan, kept=inner), inputs, threads, on)
    values |= {tensor.name: outputs[name] for name, tensor in plan.network.outputs.items()}
    return {name: values[name] for name in results if name in values}
