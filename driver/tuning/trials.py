"""Trials: a network with other schedules for some of its kernels, run side by side with the default."""

import tempfile
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np

from netkiln.agreement import TOLERANCE, distances, selections, selects_boxes
from netkiln.child import Child, ChildError
from netkiln.compiler import build
from netkiln.engines.base import Job
from netkiln.engines.compiled import Compiled
from netkiln.errors import RunError
from netkiln.layerwise import Tensors, group_results
from netkiln.schedules.kernel import Kernel
from netkiln.schedules.plan import Plan
from netkiln.targets.runners import Array
from netkiln.timing.stopwatch import Stopwatch, start, take_turns
from netkiln.workers import compile_kernels

#: A rival for each of some default kernels.
Changes = Mapping[Kernel, Kernel]

#: The default is itself some way from the exact result, so rivals get half of the tolerance.
_TOLERANCE = TOLERANCE / 2
_LEAST_SECONDS, _LEAST_RUNS = 0.3, 30


class Trials:
    """Rivals are compiled and run in other processes, so a crash or a hang is only a ChildError."""

    def __init__(
        self, plan: Plan, inputs: dict[str, Array], threads: int, on: str | None, resources: ExitStack
    ) -> None:
        self.plan, self._resources = plan, resources
        self.defaults = [group.kernel(plan.target) for group in plan.groups]
        self._compiler: Child[None] | None = None
        self._default_results: Tensors | None = None
        compile_kernels({kernel: group.name for kernel, group in zip(self.defaults, plan.groups, strict=True)})

        begin = time.monotonic()
        build(plan, folder := Path(resources.enter_context(tempfile.TemporaryDirectory(prefix="netkiln-"))))
        self._job = Job(folder, inputs, list(plan.network.outputs), threads, on=on)
        self._baseline = resources.enter_context(start(Compiled, self._job))
        self._expected = self._baseline.call(Stopwatch.first_result).outputs
        #: What it costs to link and start one more build.
        self.start_seconds = time.monotonic() - begin
        self.step_seconds = np.median(self._baseline.call(Stopwatch.time_steps, _LEAST_SECONDS), 0)
        self.timing_seconds = max(_LEAST_SECONDS, _LEAST_RUNS * float(self.step_seconds.sum()))

    @property
    def trial_seconds(self) -> float:
        """About how long a trial takes, once its kernels are compiled."""
        return self.start_seconds + 2.5 * self.timing_seconds

    def changed(self, changes: Changes) -> Plan:
        pairs = zip(self.plan.groups, self.defaults, strict=True)
        groups = (replace(group, schedule=changes.get(default, default).schedule) for group, default in pairs)
        return replace(self.plan, groups=tuple(groups))

    def compile(self, changes: Changes, timeout: float) -> None:
        """Fills the kernel cache."""
        compiler = self._compiler = self._compiler or self._resources.enter_context(Child(type(None)))
        compiler.timeout = timeout
        try:
            compiler.call(_compile, list(changes.values()))
        except ChildError:
            self._compiler = None
            raise

    def kernel_ratios(self, changes: Changes) -> dict[Kernel, float]:
        """Each rival's time over its default's. The whole network runs, so weights are as cold as in real use."""
        before, after = self._race(changes, Stopwatch.time_steps)
        steps = {default: [default == other for other in self.defaults] for default in changes}
        return {default: float(after[mine].sum() / before[mine].sum()) for default, mine in steps.items()}

    def run_seconds(self, changes: Changes) -> tuple[float, float]:
        """The time of a whole run, by default and with `changes`."""
        before, after = self._race(changes, Stopwatch.time_runs)
        return float(before), float(after)

    def default_seconds(self) -> float:
        return float(np.median(self._baseline.call(Stopwatch.time_runs, self.timing_seconds)))

    def first_wrong(self, changes: Changes) -> Kernel | None:
        """The default whose rival first gives another result. The outputs could hide that behind a softmax."""
        how = self._job.inputs, self._job.threads, self._job.on
        self._default_results = self._default_results or group_results(self.plan, *how)
        tables = {group.result.name for group in self.plan.groups if selects_boxes(group.result)}
        gaps = distances(group_results(self.changed(changes), *how), self._default_results, tables)
        suspect = None
        for group, default in zip(self.plan.groups, self.defaults, strict=True):
            suspect = default if default in changes else suspect
            if gaps.get(group.result.name, 0) > _TOLERANCE:
                return suspect
        return None

    def _race(self, changes: Changes, measure: Callable[[Stopwatch, float], list[Array]]) -> tuple[Array, Array]:
        patience = 10 + 10 * self.timing_seconds
        with tempfile.TemporaryDirectory(prefix="netkiln-") as folder:
            build(self.changed(changes), Path(folder))
            with start(Compiled, replace(self._job, path=Path(folder)), patience) as rival:
                gaps = distances(
                    rival.call(Stopwatch.first_result).outputs, self._expected, selections(self.plan.network)
                )
                if max(gaps.values()) > _TOLERANCE:
                    raise RunError("the outputs differ from the default's")
                samples = take_turns({"default": self._baseline, "rival": rival}, measure, self.timing_seconds)
        return np.median(samples["default"], 0), np.median(samples["rival"], 0)


def _compile(_: None, kernels: list[Kernel]) -> None:
    compile_kernels(dict.fromkeys(kernels, "a candidate"))
