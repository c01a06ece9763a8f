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
from pathlib import Path

import numpy as np
from networks import NETWORKS, batches

TIMED = ("mnist", "resnet8")
STEPS, ROUNDS, ROUND_SECONDS = 10, 8, 0.2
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


def serve_times(learner, network):
    """Answers each line of input with a round of steps' seconds, and the memory so far."""
    data, before = batches(network, 4), megabytes("VmRSS")
    step = learner().step
    for _ in sys.stdin:
        marks = [time.perf_counter()]
        while len(marks) < 4 or marks[-1] - marks[0] < ROUND_SECONDS:
            step(*data[len(marks) % len(data)])
            marks.append(time.perf_counter())
        peak = megabytes("VmHWM")
        print(json.dumps({"seconds": np.diff(marks)[1:].tolist(), "peak": peak, "added": peak - before}), flush=True)


def work(engine, variant, network, threads, out=None):
    module = importlib.import_module(f"with_{engine}")

    def learner():
        return module.Learner(network, variant, int(threads))

    record(learner, network, out) if out else serve_times(learner, network)


def agreement(network, workers, folder):
    for number, worker in enumerate(workers):
        subprocess.run([*worker, network, "1", folder / f"{number}.npz"], check=True)
    ours, theirs = (np.load(folder / f"{number}.npz") for number in range(2))
    assert sorted(ours) == sorted(theirs), "the engines train different weights"
    errors = {name: abs(ours[name] - theirs[name]).max() / abs(theirs[name]).max() for name in theirs}
    return [max(error for name, error in errors.items() if name.startswith(kind)) for kind in ("gradients", "weights")]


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


def main():
    import with_netkiln

    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--torch", default=sys.executable, help="a Python that has PyTorch")
    parser.add_argument("--threads", type=int, nargs="*", default=[1, 2], help="none skips the timing")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder, torch = Path(name), [options.torch, __file__, "work", "torch"]
        ours = {n: [sys.executable, __file__, "work", "netkiln", with_netkiln.build(n, folder / n)] for n in NETWORKS}

        print(f"| network | gradients | weights after {STEPS} steps |\n|---|---|---|")
        errors = {network: agreement(network, [ours[network], [*torch, "contiguous"]], folder) for network in NETWORKS}
        for network, (gradients, weights) in errors.items():
            print(f"| {network} | {gradients:.1e} | {weights:.1e} |")

        print(
            "\n| network | threads | engine | median ms | least ms | x netkiln | MB added | peak MB |\n"
            + "|---" * 8
            + "|"
        )
        for network in TIMED:
            workers = {"netkiln": ours[network]} | {
                f"PyTorch, {v}": [*torch, v] for v in ("contiguous", "channels_last")
            }
            for threads in options.threads:
                results = list(race(network, list(workers.values()), threads))
                for engine, (median, least, added, peak) in zip(workers, results, strict=True):
                    figures = f"{median:.2f} | {least:.2f} | {median / results[0][0]:.2f} | {added:.0f} | {peak:.0f}"
                    print(f"| {network} | {threads} | {engine} | {figures} |", flush=True)
    if np.max(list(errors.values())) > TOLERANCE:
        sys.exit(f"the engines differ by more than {TOLERANCE}")


if __name__ == "__main__":
    work(*sys.argv[2:]) if sys.argv[1:2] == ["work"] else main()
