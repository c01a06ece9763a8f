"""Where a build can run, other than in this process: under an emulator, or on a machine that ssh reaches."""

import hashlib
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

from netkiln.errors import BuildError, RunError
from netkiln.targets.manifest import Manifest
from netkiln.targets.platforms import PLATFORMS, machine_name, this_machine
from netkiln.targets.runners import is_remote
from netkiln.targets.runners.piped import Launch
from netkiln.targets.toolchain import cache_root, cc


class Emulator(NamedTuple):
    program: str
    #: The Debian packages that provide it.
    packages: str
    #: Where it finds the other machine's C library.
    root: str = ""

    def is_installed(self, machine: str) -> bool:
        has_root = not self.root or machine == this_machine() or Path(self.root, "lib", "libc.so.6").exists()
        return has_root and shutil.which(self.program) is not None


EMULATORS = {
    "aarch64-linux": Emulator("qemu-aarch64", "qemu-user and libc6-arm64-cross", "/usr/aarch64-linux-gnu"),
    "arm-linux": Emulator("qemu-arm", "qemu-user and libc6-armhf-cross", "/usr/arm-linux-gnueabihf"),
    "x86_64-linux": Emulator("qemu-x86_64", "qemu-user and libc6-amd64-cross", "/usr/x86_64-linux-gnu"),
    "x86_64-windows": Emulator("wine", "wine and wine64"),
}


def launch_for(folder: Path, manifest: Manifest, threads: int, on: str | None) -> Launch:
    """`on` is "ssh://[user@]host[:port]", "qemu:CPU", or None for the machine's usual emulator."""
    if not (folder / manifest.library).is_file():
        raise BuildError(f"cannot load {folder / manifest.library}: there is no such file")
    arguments = [f"./{manifest.library}", manifest.prefix, str(threads)]
    if on and is_remote(on):
        return _over_ssh(on, folder.resolve(), manifest, arguments)
    if on is not None and not (on.startswith("qemu:") and manifest.machine.endswith("linux")):
        raise RunError(f"a build for {manifest.target} cannot run on {on!r}; give ssh://HOST, or qemu:CPU for Linux")
    if not (emulator := EMULATORS.get(manifest.machine)):
        raise RunError(f"a build for {manifest.target} has no emulator; run it on such a machine, with --on ssh://HOST")
    if not emulator.is_installed(manifest.machine):
        raise RunError(f"a build for {manifest.target} runs here under {emulator.program}: install {emulator.packages}")
    root = ["-L", emulator.root] if emulator.root and manifest.machine != this_machine() else []
    cpu = ["-cpu", on.removeprefix("qemu:")] if on else []
    command = [emulator.program, *root, *cpu, str(_server(manifest.machine)), *arguments]
    return Launch(" ".join([emulator.program, *cpu]), command, folder.resolve(), environment={"WINEDEBUG": "-all"})


def how_it_runs(machine: str) -> str:
    """Whether a build for `machine` can run here, in words."""
    if machine == this_machine():
        return "natively"
    if not PLATFORMS[machine].library:
        return "only as part of an app"
    if machine == "wasm32-wasm":
        return "under Wasmtime"
    if not (emulator := EMULATORS.get(machine)):
        return "with --on ssh://HOST"
    return f"under {emulator.program}" + (
        "" if emulator.is_installed(machine) else f", once you install {emulator.packages}"
    )


def remote_machine(on: str) -> str:
    """The kind of machine at an ssh:// address."""
    result = subprocess.run(_ssh(on, "uname -ms"), stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if result.returncode or len(words := result.stdout.split()) < 2:
        raise RunError(f"cannot reach {on}: {' '.join(result.stderr.split())}")
    return machine_name(words[-1], words[-2])


def _over_ssh(on: str, folder: Path, manifest: Manifest, arguments: list[str]) -> Launch:
    """One connection copies the files into a temporary folder, runs them, and removes it."""
    uploads = {"server": _server(manifest.machine), manifest.library: folder / manifest.library}
    script = [
        'folder=$(mktemp -d) && trap \'rm -rf "$folder"\' EXIT && trap exit HUP PIPE TERM && cd "$folder"',
        *(f"echo ready && head -c {path.stat().st_size} > {shlex.quote(name)}" for name, path in uploads.items()),
        "chmod +x server",
        shlex.join(["./server", *arguments]),
    ]
    return Launch(on, _ssh(on, " && ".join(script)), Path.cwd(), list(uploads.values()))


def _ssh(on: str, script: str) -> list[str]:
    if not shutil.which("ssh"):
        raise RunError(f"running on {on} needs the program ssh")
    return ["ssh", "-T", "--", on, shlex.join(["sh", "-c", script])]


def _server(machine: str) -> Path:
    source, platform = Path(__file__).with_name("server.c"), PLATFORMS[machine]
    name = f"{machine}-{hashlib.sha256(source.read_bytes()).hexdigest()[:16]}{'.exe' * (platform.system == 'windows')}"
    if not (path := cache_root().resolve() / "servers" / name).exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            cc(platform, "-s", source, "-o", name, folder=Path(folder))
            Path(folder, name).replace(path)
    return path
