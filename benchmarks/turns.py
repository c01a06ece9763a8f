"""Times functions of one array against each other, in one process."""

import statistics
import time
from collections.abc import Callable

import numpy as np

Contender = Callable[[np.ndarray], np.ndarray]

TOLERANCE = 1e-4
HEADING = "| network | engine | ms | error |\n|---|---|--:|--:|"


def race(
    name: str, contenders: dict[str, Contender], image: np.ndarray, expected: np.ndarray, rounds: int, runs: int
) -> dict[str, float]:
    """Prints each one's median time and its error, and returns the errors. The first round only warms them up."""
    samples: dict[str, list[float]] = {engine: [] for engine in contenders}
    for _ in range(1 + rounds):
        for engine, run in contenders.items():
            for _ in range(runs):
                begin = time.perf_counter()
                run(image)
                samples[engine].append(time.perf_counter() - begin)
    errors = {engine: abs(run(image) - expected).max() / abs(expected).max() for engine, run in contenders.items()}
    for engine, times in samples.items():
        print(f"| {name} | {engine} | {statistics.median(times[runs:]) * 1e3:.3f} | {errors[engine]:.1e} |", flush=True)
    return errors
