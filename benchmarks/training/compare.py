"""Trains the same networks with netkiln and PyTorch, and prints how far they agree, their speed and their memory.

    python benchmarks/training/compare.py [--torch PYTHON] [--threads 1 2]

Each engine runs in a process of its own, and they take turns. PyTorch runs in both of its memory formats.
"""

import argparse
import importlib
import json
import re
import subprocess
import sys
import tempfile
import time
from itertools import combinations, product
from pathlib import Path

import numpy as np
from networks import NETWORKS, batches

TIMED, LAYOUTS = ("mnist", "resnet8"), ("contiguous", "channels_last")
STEPS, ROUNDS, ROUND_SECONDS = 10, 5, 0.15
TOLERANCE = 1e-4


def megabytes(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def record(learner, network, out):
    """Saves the gradients of one batch, and the weights after some steps."""
    data = batches(network, STEPS)
    results = {f"gradients/{name}": values for name, values in learner().gradients(*data[0]).items()}
    trained = learner()
    for batch in data:
        trained.step(*batch)
    np.savez(out, **results, **{f"weights/{name}": values for name, values in trained.weights().items()})


def serve_times(learner, network, threads):
    """Answers each line of input with a round of steps' seconds, and the memory so far."""
    data, before = batches(network, 4), megabytes("VmRSS")
    step = learner().step
    clock = time.process_time if threads == 1 else time.perf_counter  # the first leaves out waits for a busy core
    for _ in sys.stdin:
        marks = [clock()]
        while len(marks) < 4 or marks[-1] - marks[0] < ROUND_SECONDS:
            step(*data[len(marks) % len(data)])
            marks.append(clock())
        peak = megabytes("VmHWM")
        print(json.dumps({"seconds": np.diff(marks)[1:].tolist(), "peak": peak, "added": peak - before}), flush=True)


def work(engine, variant, network, threads, out=None):
    module = importlib.import_module(f"with_{engine}")

    def learner():
        return module.Learner(network, variant, int(threads))

    record(learner, network, out) if out else serve_times(learner, network, int(threads))


def distances(network, workers, folder):
    """For gradients and weights: the worst tensor's difference over its largest magnitude, for each pair of workers."""
    for number, worker in enumerate(workers):
        subprocess.run([*worker, network, "1", folder / f"{number}.npz"], check=True)
    results = [np.load(folder / f"{number}.npz") for number in range(len(workers))]
    assert len({frozenset(result) for result in results}) == 1, "the engines train different weights"
    return {
        kind: [
            max(abs(a[name] - b[name]).max() / abs(b[name]).max() for name in b if name.startswith(kind))
            for a, b in combinations(results, 2)
        ]
        for kind in ("gradients", "weights")
    }


def race(network, workers, threads):
    """For each worker: the median and least milliseconds of a step, and megabytes."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    processes = [subprocess.Popen([*worker, network, str(threads)], **pipes) for worker in workers]
    rounds = [[] for _ in workers]
    for _ in range(1 + ROUNDS):
        for process, answers in zip(processes, rounds, strict=True):
            print(file=process.stdin, flush=True)
            answers.append(json.loads(process.stdout.readline()))
            time.sleep(0.05)  # idle threads spin for a while
    for process, answers in zip(processes, rounds, strict=True):
        process.communicate()
        times = 1000 * np.concatenate([answer["seconds"] for answer in answers[1:]])
        yield np.median(times), times.min(), answers[-1]["added"], answers[-1]["peak"]


def table(*columns):
    print("", f"| {' | '.join(columns)} |", "|---" * len(columns) + "|", sep="\n")


def main():
    import with_netkiln

    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--torch", default=sys.executable, help="a Python that has PyTorch")
    parser.add_argument("--threads", type=int, nargs="*", default=[1, 2], help="none skips the timing")
    options, worst = parser.parse_args(), 0
    with tempfile.TemporaryDirectory() as name:
        folder, torch = Path(name), [options.torch, __file__, "work", "torch"]
        ours = {n: [sys.executable, __file__, "work", "netkiln", with_netkiln.build(n, folder / n)] for n in NETWORKS}

        table("network", "of", "netkiln, PyTorch", "netkiln, PyTorch float64", "PyTorch, PyTorch float64")
        for network in NETWORKS:
            workers = [ours[network], [*torch, "contiguous"], [*torch, "float64"]]
            for kind, errors in distances(network, workers, folder).items():
                print(f"| {network} | {kind} | {' | '.join(f'{error:.1e}' for error in errors)} |", flush=True)
                worst = max(worst, errors[1])

        table("network", "threads", "engine", "median ms", "least ms", "x netkiln", "MB added", "peak MB")
        for network, threads in product(TIMED, options.threads):
            workers = {"netkiln": ours[network]} | {f"PyTorch, {layout}": [*torch, layout] for layout in LAYOUTS}
            results = list(race(network, list(workers.values()), threads))
            for engine, (median, least, added, peak) in zip(workers, results, strict=True):
                figures = f"{median:.2f} | {least:.2f} | {median / results[0][0]:.2f} | {added:.0f} | {peak:.0f}"
                print(f"| {network} | {threads} | {engine} | {figures} |", flush=True)
    if not worst <= TOLERANCE:
        sys.exit(f"netkiln is further than {TOLERANCE} from PyTorch in float64")


if __name__ == "__main__":
    work(*sys.argv[2:]) if sys.argv[1:2] == ["work"] else main()
