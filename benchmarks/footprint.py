"""What netkiln costs besides running kernels: builds, memory, and the call from Python."""

import math
import os
import shutil
import subprocess
import sys
import tempfile
import time
import timeit
from pathlib import Path

import numpy as np

import netkiln as nk
from netkiln.cache import cache_folder
from netkiln.targets.manifest import read_manifest
from netkiln.targets.toolchain import zig


def build_seconds(model: Path) -> tuple[float, float]:
    """The whole `netkiln compile` command, from an empty kernel cache and then from a full one."""
    times = []
    with tempfile.TemporaryDirectory() as scratch:
        for _ in range(2):
            start = time.perf_counter()
            command = [sys.executable, "-m", "netkiln", "compile", model, "-o", f"{scratch}/build"]
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL, env=os.environ | {"NETKILN_CACHE": scratch})
            times.append(time.perf_counter() - start)
        shutil.copytree(Path(scratch, "kernels"), cache_folder(), dirs_exist_ok=True)  # spares the other tables
    return times[0], times[1]


def run_from_c(folder: Path, runs: int) -> tuple[float, int]:
    """The seconds of one run, and the peak resident bytes, of a whole C program on one thread."""
    built = read_manifest(folder)
    defines = [f"-DPREFIX={built.prefix}", f"-DSTEPS={len(built.steps)}", "-include", f"{built.prefix}.h"]
    source = Path(__file__).resolve().with_name("c_program.c")
    zig("cc", "-O2", *defines, source, f"lib{built.prefix}.so", "-Wl,-rpath,$ORIGIN", "-o", "program", folder=folder)
    sizes = [str(math.prod(port.shape) * np.dtype(port.dtype).itemsize) for port in (*built.inputs, *built.outputs)]
    seconds, peak = subprocess.check_output([folder / "program", str(runs), *sizes]).split()
    return float(seconds), int(peak)


def call_seconds() -> dict[str, float]:
    """One call of a network that does next to nothing, made in each way."""
    net, runs = nk.Network("tiny"), 20_000
    net.output("y", nk.relu(net.input("x", (1, 16))))
    with tempfile.TemporaryDirectory() as scratch:
        model, x = nk.load(nk.compile(net, out=scratch), threads=1), np.ones((1, 16), "float32")
        names = {"model": model, "x": x, "inputs": {"x": x}}
        calls = ("model.run(inputs)", "model(x)")
        from_python = {call: min(timeit.repeat(call, number=runs, repeat=10, globals=names)) / runs for call in calls}
        return {"C": run_from_c(Path(scratch), runs)[0], **from_python}
