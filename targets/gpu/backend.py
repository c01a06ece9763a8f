"""What a GPU adds to a library."""

from pathlib import Path

import halide as hl

from netkiln.targets.backend import Backend
from netkiln.targets.description import Target
from netkiln.targets.program import Program


def gpu_backend(program: Program, target: Target, folder: Path) -> Backend:
    """`folder` is the build's scratch folder, which is on the include path."""
    runtime = folder / "runtime.o"
    hl.compile_standalone_runtime(str(runtime), hl.Target(target.halide))
    return Backend(Path(__file__).with_name("gpu_backend.h"), objects=(runtime.read_bytes(),))
