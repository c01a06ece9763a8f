"""`nk.verify`: compares a build with the model format's own engine, and places any fault."""

import os
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

from netkiln import engines
from netkiln.agreement import PEER_TOLERANCE, distances, selections, selects_boxes, tolerance_for
from netkiln.arrays import Inputs, sample_inputs
from netkiln.child import Child, ChildError
from netkiln.dsl.network import Network
from netkiln.dsl.rewrites.matching import behind_views
from netkiln.dsl.tensor import Tensor
from netkiln.engines.base import Engine, Job
from netkiln.errors import NetkilnError, RunError
from netkiln.layerwise import Tensors, group_results, run_plan
from netkiln.schedules.blueprint import plan_library
from netkiln.schedules.families import has_weights
from netkiln.schedules.plan import NAMED_SCHEDULES, Plan, ScheduleChoice, plan_network
from netkiln.subject import Shapes, open_subject, target_on

#: Layers whose outputs can be right though their inputs are wrong.
_SATURATING = ("softmax", "sigmoid", "tanh")


@dataclass(frozen=True)
class Fault:
    """The first tensor that differs, and the layers of the kernel that made it."""

    name: str
    layers: list[str]
    distance: float
    #: Whether every layer is right on its own, and the fault comes with rewrites, fusion or the schedule.
    only_when_fused: bool


@dataclass(frozen=True)
class Verification:
    """True if the build is right."""

    engine: str
    #: For the outputs, and for the logits behind any that saturate. Each is relative to the largest magnitude.
    distances: dict[str, float]
    limit: float
    fault: Fault | None = None

    def __bool__(self) -> bool:
        return max(self.distances.values()) <= self.limit


def verify(
    model: str | os.PathLike[str],
    target: str = "host",
    *,
    on: str | None = None,
    schedule: ScheduleChoice = "default",
    shapes: Shapes | None = None,
    outputs: Sequence[str] | None = None,
    inputs: Inputs = None,
) -> Verification:
    """Runs a model file in netkiln and in its own engine, on `inputs` or else on seeded noise.

    That is ONNX Runtime, ncnn, OpenCV 4 for Caffe, or LiteRT. On a mismatch, `fault` is the first layer that differs.
    `on` is as in `nk.load`; the engine always runs here.
    """
    subject = open_subject(model, shapes, outputs)
    if not subject.file:
        raise NetkilnError("verify needs a model file, which another engine can run too")
    net, (own, *others) = subject.network, engines.readers(subject.file)
    job = engines.job_for(subject.file, sample_inputs(subject.inputs, inputs), list(net.outputs))
    reference = _Reference(own, job, net)
    expected = reference.tensors if outputs else reference.outputs()
    if unknown := net.outputs.keys() - expected.keys():
        raise RunError(f"{own} has no tensor named {min(unknown)!r}")

    actual, _, plan = run_plan(plan_library(net, target_on(target, on), schedule=schedule), job.inputs, on=on)
    gaps = distances(actual, expected, selections(net))
    if logits := _logits(net, reference):
        # With more outputs the groups may change, so that a schedule file no longer fits.
        choice = schedule if schedule in NAMED_SCHEDULES else "default"
        probe = plan_network(net.copy(logits), plan.target, schedule=choice)
        gaps |= distances(run_plan(probe, job.inputs, on=on).outputs, reference.tensors)

    result = Verification(own, gaps, tolerance_for(net))
    for other in others if not result and not outputs else ():
        with suppress(NetkilnError):  # where two outside engines differ by more, their distance is the limit
            gap = max(distances(_Reference(other, job, net).outputs(), expected, selections(net)).values())
            result = replace(result, limit=max(result.limit, gap if gap <= PEER_TOLERANCE else 0))
    return result or replace(result, fault=_first_fault(net, plan, reference, result.limit, on))


class _Reference:
    """An outside engine's results, each from a process of its own."""

    def __init__(self, name: str, job: Job, net: Network) -> None:
        self.name, self.engine, self.job, self.net = name, engines.PEERS[name], replace(job, is_oracle=True), net

    def outputs(self) -> Tensors:
        return self._ask(self.job, is_traced=False)

    @cached_property
    def tensors(self) -> Tensors:
        """Every layer's output that the engine knows by name."""
        names = [name for name, tensor in self.net.names.items() if tensor.layer and not tensor.is_constant]
        return self._ask(replace(self.job, outputs=list(dict.fromkeys([*names, *self.job.outputs]))), is_traced=True)

    def name_of(self, tensor: Tensor) -> str | None:
        """The engine's name for `tensor`, or for a view of it."""
        return self._names.get(tensor)

    @cached_property
    def _names(self) -> dict[Tensor, str]:
        try:
            names = sorted(self.tensors, key=lambda name: -self.net[name].type.size)
        except RunError:  # some models run only with the engine's optimisations, which hide the inner tensors
            return {}
        return {behind_views(self.net[name]): name for name in reversed(names)}

    def _ask(self, job: Job, is_traced: bool) -> Tensors:
        try:
            engines.check_installed(self.engine)
            with Child(partial(_results, self.engine, job, is_traced)) as child:
                return child.call(dict.copy)
        except (ChildError, RunError) as error:
            raise RunError(f"{self.name} cannot run {job.path}: {error}") from None


def _results(engine: type[Engine], job: Job, is_traced: bool) -> Tensors:
    with tempfile.TemporaryDirectory() as folder:
        job = engine.prepared(job, Path(folder))
        return engine.trace(job) if is_traced else dict(zip(job.outputs, engine(job).run(), strict=True))


def _logits(net: Network, reference: _Reference) -> dict[str, Tensor]:
    """The last tensors that the engine has before the softmaxes and box selections that end the network."""
    tail, hidden, found = set(net.outputs.values()), set[Tensor](), {}
    for tensor in reversed(net.layers()):
        assert tensor.layer
        hides = tensor.layer.kind in _SATURATING or selects_boxes(tensor) or tensor.dtype.kind != "f"
        if tensor in hidden and not hides and (name := reference.name_of(tensor)):
            found[name] = net[name]
        elif tensor in hidden or (tensor in tail and hides):
            hidden.update(tensor.inputs)
        elif tensor in tail and not has_weights(tensor.layer):
            tail.update(tensor.inputs)
    return {name: tensor for name, tensor in found.items() if name not in net.outputs}


def _first_fault(net: Network, fused: Plan, reference: _Reference, limit: float, on: str | None) -> Fault | None:
    """None if every kernel is right where it has memory of its own, which leaves the memory plan."""
    position = {tensor: index for index, tensor in enumerate(net.layers())}
    names = [name for name in reference.tensors if behind_views(net[name]) in position]
    known = {name: net[name] for name in sorted(names, key=lambda name: position[behind_views(net[name])])}
    unfused = plan_network(net.copy(net.outputs | known), fused.target, keep=True)
    layers = run_plan(unfused, reference.job.inputs, on=on).kept
    tables = {name for name, tensor in net.names.items() if selects_boxes(tensor)}
    for name, gap in distances({name: layers[name] for name in known}, reference.tensors, tables).items():
        if gap > limit:
            return Fault(name, _kinds_of(net[name], reference), gap, only_when_fused=False)
    # The unfused layers have just proved right, and unlike the engine they have a value for every group.
    gaps = distances(group_results(fused, reference.job.inputs, on=on), layers, tables)
    for group in fused.groups:
        if (gap := gaps.get(group.result.name, 0)) > limit:
            return Fault(group.name, group.kinds, gap, only_when_fused=True)
    return None


def _kinds_of(tensor: Tensor, reference: _Reference) -> list[str]:
    """The layers that one of the file's operators became: those since the last tensor that the engine has."""
    kinds: list[str] = []
    while (tensor := behind_views(tensor)).layer and not (kinds and reference.name_of(tensor)):
        kinds.insert(0, tensor.layer.kind)
        tensor = next(source for source in tensor.inputs if not source.is_constant)
    return kinds
