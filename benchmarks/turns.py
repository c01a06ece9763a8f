"""Times functions against each other, in one process."""

import statistics
import time
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

Contender = Callable[[np.ndarray], np.ndarray]

TOLERANCE = 1e-4
HEADING = "| network | engine | ms | error |\n|---|---|--:|--:|"


def medians(functions: Sequence[Callable[[], object]], seconds: float, rounds: int = 4) -> list[float]:
    """Each one's median time, over about `seconds` of running. Every turn begins with a run that is not timed."""
    samples: list[list[float]] = [[] for _ in functions]
    for _ in range(rounds):
        for function, times in zip(functions, samples, strict=True):
            function()
            begin = end = time.perf_counter()
            while end < begin + seconds / rounds:
                start = time.perf_counter()
                function()
                times.append((end := time.perf_counter()) - start)
    return list(map(statistics.median, samples))


def race(
    name: str, contenders: dict[str, Contender], image: np.ndarray, expected: np.ndarray, seconds: float
) -> dict[str, float]:
    """Prints each one's median time and its error, and returns the errors."""
    errors = {engine: abs(run(image) - expected).max() / abs(expected).max() for engine, run in contenders.items()}
    times = medians([partial(run, image) for run in contenders.values()], seconds, rounds=10)
    for (engine, error), median in zip(errors.items(), times, strict=True):
        print(f"| {name} | {engine} | {median * 1e3:.3f} | {error:.1e} |", flush=True)
    return errors
