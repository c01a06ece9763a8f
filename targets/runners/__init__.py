"""Ways to call a built library: in this process, under an emulator, or on another machine."""

from pathlib import Path

from netkiln.errors import RunError
from netkiln.targets.manifest import Manifest
from netkiln.targets.platforms import this_machine
from netkiln.targets.runners.base import Array as Array
from netkiln.targets.runners.base import Runner as Runner
from netkiln.targets.runners.native import NativeRunner


def runs_natively(machine: str, on: str | None = None) -> bool:
    return on is None and machine == this_machine()


def is_remote(on: str | None) -> bool:
    return on is not None and on.startswith("ssh://")


def is_emulated(machine: str, on: str | None = None) -> bool:
    """Whether a build for `machine` runs on something else than the CPU it is for, so that times say little."""
    return not (runs_natively(machine, on) or is_remote(on))


def open_runner(folder: Path, manifest: Manifest, threads: int, on: str | None) -> Runner:
    """Only a native runner is imported beforehand, since the others need more than NumPy."""
    if not manifest.library:
        raise RunError(f"a build for {manifest.target} is a static library, which runs only as part of an app")
    if runs_natively(manifest.machine, on):
        return NativeRunner(folder, manifest, threads)
    if manifest.machine == "wasm32-wasm":
        if on is not None:
            raise RunError(f"a build for wasm runs here under Wasmtime, not on {on}")
        from netkiln.targets.runners.wasm import WasmRunner

        return WasmRunner(folder, manifest)
    from netkiln.targets.runners.piped import PipedRunner
    from netkiln.targets.runners.places import launch_for

    return PipedRunner(manifest, launch_for(folder, manifest, threads, on))
