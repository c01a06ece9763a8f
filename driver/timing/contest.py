"""`nk.bench`: builds the entrants, checks their outputs, then times those that are right."""

import os
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import loky
import numpy as np

from netkiln import engines
from netkiln.agreement import PEER_TOLERANCE, TOLERANCE, distances, selections, tolerance_for
from netkiln.arrays import Inputs, sample_inputs
from netkiln.builds import build_folder
from netkiln.child import Child
from netkiln.compiler import build
from netkiln.engines.base import Engine, Job
from netkiln.engines.compiled import Compiled
from netkiln.engines.ncnn import Ncnn, convert_for_ncnn
from netkiln.errors import BuildError, NetkilnError, RunError, ScheduleError
from netkiln.inspection import arena_map
from netkiln.schedules.blueprint import plan_library
from netkiln.schedules.plan import ScheduleChoice
from netkiln.subject import ModelLike, Shapes, open_subject, target_on
from netkiln.targets.manifest import Manifest, read_manifest
from netkiln.targets.runners import Array, is_emulated, runs_natively
from netkiln.timing.results import Benchmark, Entrant, KernelTime, Roofline
from netkiln.timing.roofline import cpu_name, measure_roofline
from netkiln.timing.stopwatch import Stopwatch, start, take_turns


def bench(
    model: ModelLike,
    schedules: Sequence[ScheduleChoice] | Mapping[str, ScheduleChoice] = ("default",),
    against: Sequence[str] = (),
    *,
    threads: int = 1,
    seconds: float = 2,
    layers: bool = False,
    target: str = "host",
    on: str | None = None,
    shapes: Shapes | None = None,
    outputs: Sequence[str] | None = None,
    inputs: Inputs = None,
    twins: Sequence[str | os.PathLike[str]] = (),
) -> Benchmark:
    """Times `model` for about `seconds` under each of `schedules`, and in each of the engines named in `against`.

    `model` is a Network, a model file, "file.py:name" or a build folder. A dict of schedules gives them names.
    `twins` are files of the same model in other formats, for peers that read no other. `layers` also times each kernel.
    `on` is as in `nk.load`. Peers run only here, so they cannot be timed beside a build that runs anywhere else.

    >>> result = nk.bench("resnet18.onnx", ["naive", "default"], against=["onnxruntime"])
    >>> result["onnxruntime"].median / result["default"].median
    """
    if unknown := [name for name in against if name not in engines.PEERS]:
        raise NetkilnError(f"unknown engine {unknown[0]!r}; the engines are {', '.join(engines.PEERS)}")
    if missing := [twin for twin in twins if not Path(twin).is_file()]:
        raise NetkilnError(f"{missing[0]} does not exist")
    if outputs and against:
        raise NetkilnError("peers would run the whole model, so they cannot be compared with a part of it")
    if not (seconds > 0 and threads >= 0 and schedules):
        raise NetkilnError("a benchmark needs a schedule, seconds above 0 and threads of 0 or more")
    named = dict(schedules) if isinstance(schedules, Mapping) else {str(choice): choice for choice in schedules}
    with ExitStack() as resources:
        contest = _Contest(resources, threads or loky.cpu_count(), on, has_peers=bool(against))
        if folder := build_folder(model, shapes, outputs, target, ",".join(named)):
            contest.add_build(Entrant(folder.resolve().name, is_peer=False), folder)
        else:
            contest.add_schedules(model, named, target, shapes, outputs)
        contest.load(list(dict.fromkeys(against)), [Path(twin) for twin in twins], inputs)
        return contest.run(seconds, layers)


class _Contest:
    def __init__(self, resources: ExitStack, threads: int, on: str | None, has_peers: bool) -> None:
        self.resources, self.threads, self.on, self.has_peers = resources, threads, on, has_peers
        self.entrants: list[Entrant] = []
        self.builds: dict[int, Path] = {}
        self.children: dict[int, Child[Stopwatch]] = {}
        self.file: Path | None = None
        self.detections: set[str] = set()
        self.reference, self.tolerance = "", TOLERANCE

    def add_schedules(
        self,
        model: ModelLike,
        schedules: Mapping[str, ScheduleChoice],
        target: str,
        shapes: Shapes | None,
        outputs: Sequence[str] | None,
    ) -> None:
        subject = open_subject(model, shapes, outputs)
        self.file, self.detections = None if outputs else subject.file, selections(subject.network)
        self.tolerance = tolerance_for(subject.network)
        # Planning comes first, so that a faulty schedule file is refused before anything is built.
        found = target_on(target, self.on)
        self._check_place(found.machine)
        blueprints = {name: plan_library(subject.network, found, schedule=s) for name, s in schedules.items()}
        for name, blueprint in blueprints.items():
            entrant = Entrant(
                name, is_peer=False, arena=arena_map(blueprint.plans[0]) if len(blueprint.plans) == 1 else []
            )
            try:
                build(blueprint, folder := self._scratch())
            except (BuildError, ScheduleError) as error:
                self.entrants.append(_failed(entrant, error))
            else:
                self.add_build(entrant, folder)
        if not self.builds:
            raise BuildError(self.entrants[0].note)

    def add_build(self, entrant: Entrant, folder: Path) -> None:
        self.manifest = read_manifest(folder)
        self._check_place(self.manifest.machine)
        self.builds[len(self.entrants)] = folder
        self.entrants.append(entrant)

    def load(self, peers: list[str], twins: list[Path], inputs: Inputs) -> None:
        """Starts every entrant, and keeps those whose outputs agree with the reference's."""
        names = [port.name for port in self.manifest.outputs]
        job = engines.job_for(self.file or Path(), sample_inputs(self.manifest.inputs, inputs), names, self.threads)
        own = engines.readers(self.file)[:1] if self.file else []
        referees = [name for name in own if name not in peers]  # checked against, but not timed
        self.entrants += [Entrant(name, is_peer=True) for name in [*peers, *referees]]
        results = {}
        for index, entrant in enumerate(self.entrants):
            try:
                if entrant.is_peer:
                    engine = engines.PEERS[entrant.name]
                    results[index] = self._start(index, engine, replace(job, path=self._file_for(engine, twins, job)))
                elif index in self.builds:
                    results[index] = self._start(index, Compiled, replace(job, path=self.builds[index], on=self.on))
            except NetkilnError as error:
                _failed(entrant, error)
        self._judge(results, own)
        del self.entrants[len(self.entrants) - len(referees) :]
        for index in list(self.children):
            if index >= len(self.entrants) or self.entrants[index].status != "ok":
                self.children.pop(index).close()

    def run(self, seconds: float, layers: bool) -> Benchmark:
        def drop_out(index: int, error: NetkilnError) -> None:
            _failed(self.entrants[index], error)
            del self.children[index]

        times = take_turns(self.children, Stopwatch.time_runs, seconds, drop_out)
        baseline = next((float(np.median(samples)) for index, samples in times.items() if index in self.builds), None)
        for index, samples in times.items():
            entrant, (low, median, high) = self.entrants[index], np.percentile(samples, [25, 50, 75]).tolist()
            entrant.median, entrant.spread, entrant.runs = median, (high - low) / median, len(samples)
            entrant.gflops, entrant.ratio = self.manifest.operations / median / 1e9, baseline and median / baseline
        ours = {index: child for index, child in self.children.items() if index in self.builds}
        loaded = {index: child.call(Stopwatch.loaded) for index, child in ours.items()}
        first, place = next(iter(loaded.values()), (self.manifest, ""))
        is_native, roofline = runs_natively(first.machine, self.on), None
        if layers:
            steps = take_turns(ours, Stopwatch.time_steps, seconds / 2, drop_out)
            roofline = measure_roofline(self.threads, first.weight_bytes + first.arena_bytes) if is_native else None
            for index, samples in steps.items():
                self.entrants[index].kernels = _kernel_times(loaded[index][0], np.median(samples, 0), roofline)
        emulated = is_emulated(first.machine, self.on)
        cpu = cpu_name() if is_native else f"{first.levels[0]}, {'emulated by' if emulated else 'on'} {place}"
        return Benchmark(
            first.name, cpu, self.threads, first.operations, self.reference, self.entrants, roofline, emulated
        )

    def _check_place(self, machine: str) -> None:
        if self.has_peers and not runs_natively(machine, self.on):
            raise NetkilnError("peers run on this machine's CPU, so they cannot be compared with a build that does not")

    def _start(self, index: int, engine: type[Engine], job: Job) -> dict[str, Array]:
        job = engine.prepared(job, self._scratch())
        child = self.children[index] = self.resources.enter_context(start(engine, job))
        entrant = self.entrants[index]
        outputs, entrant.first_result, entrant.peak_bytes = child.call(Stopwatch.first_result)
        return outputs

    def _file_for(self, engine: type[Engine], twins: list[Path], job: Job) -> Path:
        engines.check_installed(engine)
        files = [self.file, *twins] if self.file else twins
        if file := engines.file_for(engine, files):
            return file
        if engine is Ncnn and (onnx := next((file for file in files if file.suffix.lower() == ".onnx"), None)):
            return convert_for_ncnn(onnx, [array.shape for array in job.inputs.values()], self._scratch())
        raise RunError(f"it needs the model as a {' or '.join(engine.suffixes)} file")

    def _judge(self, results: dict[int, dict[str, Array]], own: list[str]) -> None:
        """The reference is the format's own engine, or failing that another peer, or else the first schedule."""
        if not results:
            raise RunError(f"{self.entrants[0].name}: {self.entrants[0].note}")
        referee = min(results, key=lambda i: (not self.entrants[i].is_peer, self.entrants[i].name not in own))
        self.reference = self.entrants[referee].name
        gaps = {i: max(distances(result, results[referee], self.detections).values()) for i, result in results.items()}
        # Where two outside engines differ by more than the tolerance, their distance is the limit.
        between_peers = [gap for i, gap in gaps.items() if self.entrants[i].is_peer and gap <= PEER_TOLERANCE]
        limit = max([self.tolerance, *between_peers])
        for index, gap in gaps.items():
            entrant = self.entrants[index]
            entrant.distance = gap
            if gap > limit:
                entrant.status, entrant.note = "wrong", f"its outputs differ from {self.reference}'s by {gap:.1e}"

    def _scratch(self) -> Path:
        return Path(self.resources.enter_context(tempfile.TemporaryDirectory(prefix="netkiln-")))


def _failed(entrant: Entrant, error: NetkilnError) -> Entrant:
    entrant.status, entrant.note = "failed", str(error)
    return entrant


def _kernel_times(manifest: Manifest, times: Array, roofline: Roofline | None) -> list[KernelTime]:
    return [
        KernelTime(
            step.name,
            step.layers,
            step.operations,
            step.bytes_moved,
            seconds,
            step.operations / seconds / 1e9,
            roofline.floor(step.operations, step.bytes_moved) / seconds if roofline else None,
        )
        for step, seconds in zip(manifest.steps, times.tolist(), strict=True)
    ]
