"""Times engines fairly: each in a process of its own, taking turns so that the machine's drift falls on all alike."""

import gc
import time
from collections.abc import Callable, Hashable, Mapping
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np

from netkiln.child import Child, ChildError
from netkiln.engines.base import Engine, Job
from netkiln.engines.compiled import Compiled
from netkiln.targets.manifest import Manifest
from netkiln.targets.runners import Array

Key = TypeVar("Key", bound=Hashable)

_ROUNDS, _LEAST_RUNS = 10, 3
#: The share of each turn that only refills the caches and wakes the threads.
_WARM_UP = 0.15
_QUIET_SECONDS, _MOST_WAITS = 0.005, 200


class FirstResult(NamedTuple):
    """The outputs, and what it cost to get them from nothing but an imported engine."""

    outputs: dict[str, Array]
    seconds: float
    peak_bytes: int


class Stopwatch:
    """Lives in an engine's process."""

    def __init__(self, engine: type[Engine], job: Job) -> None:
        engine.library()
        gc.disable()
        resident, start = _memory("VmRSS"), time.perf_counter()
        self.engine = engine(job)
        arrays = self.engine.run()
        seconds, peak = time.perf_counter() - start, _memory("VmHWM") - resident
        self._first = FirstResult(dict(zip(job.outputs, map(np.array, arrays), strict=True)), seconds, peak)
        _wait_until_idle()

    def first_result(self) -> FirstResult:
        return self._first

    def loaded(self) -> tuple[Manifest, str]:
        """A build's manifest, at the level that runs, and what it runs on."""
        assert isinstance(self.engine, Compiled)
        return self.engine.model.manifest, self.engine.model.place

    def time_runs(self, seconds: float) -> list[Array]:
        """The time of each run, for about `seconds`."""
        if isinstance(self.engine, Compiled) and not self.engine.is_native:
            return _sample(partial(self.engine.model.time_run, self.engine.inputs), seconds)
        run, clock = self.engine.run, time.perf_counter

        def once() -> float:
            start = clock()
            run()
            return clock() - start

        return _sample(once, seconds)

    def time_steps(self, seconds: float) -> list[Array]:
        """The times of a build's steps in each run, for about `seconds`."""
        assert isinstance(self.engine, Compiled)
        return _sample(partial(self.engine.model.time_steps, self.engine.inputs), seconds)


def start(engine: type[Engine], job: Job, timeout: float | None = None) -> Child[Stopwatch]:
    return Child(partial(Stopwatch, engine, job), timeout)


def take_turns(
    children: Mapping[Key, Child[Stopwatch]],
    measure: Callable[[Stopwatch, float], list[Array]],
    seconds: float,
    on_failure: Callable[[Key, ChildError], None] | None = None,
) -> dict[Key, Array]:
    """Each child's samples from about `seconds` of running. With `on_failure`, one that fails only drops out."""
    samples: dict[Key, list[Array]] = {key: [] for key in children}
    for _ in range(_ROUNDS):
        for key, taken in list(samples.items()):
            if len(taken) >= _LEAST_RUNS and np.sum(taken) > seconds:
                continue
            try:
                taken += children[key].call(measure, seconds / _ROUNDS)
            except ChildError as error:
                if on_failure is None:
                    raise
                on_failure(key, error)
                del samples[key]
    return {key: np.array(taken) for key, taken in samples.items()}


def _sample(once: Callable[[], float | list[float]], seconds: float) -> list[Array]:
    begin, samples = time.perf_counter(), [once()]
    if time.perf_counter() < begin + _ROUNDS * seconds:  # a run this long has nothing to gain from warm caches
        while time.perf_counter() < begin + _WARM_UP * seconds:
            once()
        samples = [once()]
        while time.perf_counter() < begin + seconds:
            samples.append(once())
    _wait_until_idle()
    return list(np.array(samples))


def _memory(field: str) -> int:
    return 1024 * int(Path("/proc/self/status").read_text().partition(f"{field}:")[2].split()[0])


def _wait_until_idle() -> None:
    """Thread pools spin for a while after a run, and would take cores from the next engine."""
    for _ in range(_MOST_WAITS):
        used = time.process_time()
        time.sleep(_QUIET_SECONDS)
        if time.process_time() - used < _QUIET_SECONDS / 10:
            return
