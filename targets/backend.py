"""A back end: the C that launches a program's kernels on one kind of device, and what it needs linked."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Backend:
    #: Defines the types and functions that glue/program.h asks of a back end. Its folder is on the include path.
    header: Path
    #: More object code. As in kernels, `halide_` in it is renamed, so C reaches its symbols through HALIDE(name).
    objects: tuple[bytes, ...] = ()
    compile_flags: tuple[str, ...] = ()
    link_flags: tuple[str, ...] = ()
    #: What a program that links the static library must add, for the CMake and pkg-config files.
    static_link_flags: tuple[str, ...] = ()
    #: C for the end of the public header, and for the end of the file that defines the public functions.
    declarations: str = ""
    definitions: str = ""
