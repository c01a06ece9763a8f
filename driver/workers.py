"""Compiles kernels in parallel processes, since Halide holds the GIL."""

import os
import signal
import sys
import threading
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, wait
from importlib.util import find_spec

import halide as hl
import loky
from rich.console import Console
from rich.progress import track

from netkiln import cache
from netkiln.errors import BuildError, ScheduleError
from netkiln.schedules.assembly import CompiledKernel
from netkiln.schedules.kernel import Kernel, ObjectCode
from netkiln.schedules.records import AUTOSCHEDULERS
from netkiln.targets.glue import HALIDE_PREFIX

#: Starting the workers takes about as long as compiling this many kernels.
_FEW = 4
_WATCH_SECONDS = 0.5
#: How long an autoscheduler may work on one kernel.
AUTOSCHEDULER_SECONDS = 60


def compile_kernels(names: Mapping[Kernel, str]) -> dict[Kernel, CompiledKernel]:
    """Object code for each kernel, from the cache where possible. `names` are for messages."""
    # Nothing short of compiling a user's layer tells whether it changed, so those are never cached.
    keys = {kernel: cache.kernel_key(kernel) if kernel.is_builtin else f"custom{i}" for i, kernel in enumerate(names)}
    symbols = {kernel: f"{HALIDE_PREFIX}kernel_{key}" for kernel, key in keys.items()}
    objects = {kernel: code for kernel, key in keys.items() if kernel.is_builtin and (code := cache.fetch(key))}
    missing = {kernel: (symbols[kernel], name) for kernel, name in names.items() if kernel not in objects}
    console = Console(stderr=True)
    # In a notebook rich draws with ipywidgets, and warns without it.
    is_quiet = not missing or not (find_spec("ipywidgets") if console.is_jupyter else sys.stderr.isatty())
    for kernel, code in track(
        _compile_all(missing), "Compiling kernels", len(missing), console=console, transient=True, disable=is_quiet
    ):
        objects[kernel] = code
        if kernel.is_builtin:
            cache.store(keys[kernel], code)
    if missing:
        cache.trim(cache.limit_bytes())
    return {kernel: CompiledKernel(symbols[kernel], objects[kernel]) for kernel in names}


def _compile_all(jobs: Mapping[Kernel, tuple[str, str]]) -> Iterator[tuple[Kernel, ObjectCode]]:
    is_worth_it = len(jobs) > _FEW and loky.cpu_count() > 1
    # A user's layer may hold anything, so it stays in this process. An autoscheduler may crash or hang, so it leaves.
    futures = {
        _workers().submit(_compile, kernel, *job): kernel
        for kernel, job in jobs.items()
        if (is_worth_it and kernel.is_builtin) or kernel.schedule.method in AUTOSCHEDULERS
    }
    is_searching = any(kernel.schedule.method in AUTOSCHEDULERS for kernel in jobs)
    pending, remote = set(futures), set(futures.values())
    try:
        for kernel in jobs:
            if kernel not in remote:
                yield kernel, _compile(kernel, *jobs[kernel])
        while pending:
            done, pending = wait(pending, AUTOSCHEDULER_SECONDS if is_searching else None, FIRST_COMPLETED)
            if not done:
                name = next(jobs[kernel][1] for future, kernel in futures.items() if future in pending)
                raise ScheduleError(f"group {name!r}: the autoscheduler took over {AUTOSCHEDULER_SECONDS} s")
            yield from ((futures[future], future.result()) for future in done)
    except loky.BrokenProcessPool as error:
        raise BuildError("Halide crashed, or ran out of memory or of temporary disk space, while compiling") from error
    finally:
        if pending:
            _workers().shutdown(kill_workers=True)


def _workers() -> loky.ProcessPoolExecutor:
    # With loky's short default, an idle worker leaves just as the next build's jobs come, and loky prints a warning.
    return loky.get_reusable_executor(timeout=300, initializer=_follow, initargs=(os.getpid(),))


def _follow(parent: int) -> None:
    """Leaves Ctrl-C to the parent, and ends with it: after a kill, a worker would hold the caller's pipes open."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(_WATCH_SECONDS)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()


def _compile(kernel: Kernel, symbol: str, name: str) -> ObjectCode:
    try:
        return kernel.compile(symbol)
    except hl.HalideError as error:
        if kernel.schedule.method != "tiled":
            raise ScheduleError(f"group {name!r}: Halide rejects its schedule: {str(error).strip()}") from None
        raise BuildError(f"Halide cannot compile {name!r}: {str(error).strip()}") from None
