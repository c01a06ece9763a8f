"""Links a program into a build folder."""

import os
import tempfile
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from netkiln.errors import BuildError
from netkiln.targets import glue, manifest
from netkiln.targets.backend import Backend
from netkiln.targets.description import Target
from netkiln.targets.gpu.backend import gpu_backend
from netkiln.targets.program import Program
from netkiln.targets.runners import runner_name, runs_natively
from netkiln.targets.toolchain import assemble, zig

_FLAGS = ("-O2", "-g0", "-fPIC", "-fvisibility=hidden", "-mcpu=baseline")


def write_library(program: Program, target: Target, out: Path, extra_files: Mapping[str, str]) -> None:
    """Writes the libraries, header and manifest. Files in `out` are replaced only once all have been made."""
    try:
        out.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".netkiln-", dir=out) as name:
            folder = Path(name).resolve()
            backend = gpu_backend(program, target, folder) if target.gpu else glue.CPU_BACKEND
            texts = {
                f"{program.manifest.prefix}.h": glue.render("model.h", program, target, backend),
                **extra_files,
                manifest.FILE_NAME: program.manifest.to_json(),
            }
            for file, text in texts.items():
                (folder / file).write_text(text, encoding="utf-8")
            for file in (*_link(program, target, backend, folder), *texts):
                (folder / file).replace(out / file)
    except OSError as error:
        raise BuildError(f"cannot write the build to {out}: {error}") from error


def _link(program: Program, target: Target, backend: Backend, folder: Path) -> list[str]:
    prefix = program.manifest.prefix
    shared, static = f"lib{prefix}.so", f"lib{prefix}.a"
    cc = ("cc", "-target", target.triple, *_FLAGS)
    (folder / "exports.map").write_text(f"{{ global: {prefix}_*; local: *; }};\n")
    (folder / "model.c").write_text(glue.render("model.c", program, target, backend))
    with ThreadPoolExecutor() as threads:
        driver = threads.submit(
            zig,
            *cc,
            "-I.",
            "-I",
            glue.FOLDER,
            "-I",
            backend.header.parent,
            *backend.compile_flags,
            "-c",
            "model.c",
            folder=folder,
        )
        objects = [
            "model.o",
            _assemble_weights(program, target, backend, folder),
            *_write_kernels(program, backend, folder),
        ]
        driver.result()
        archive = threads.submit(zig, "ar", "rcsD", static, *objects, folder=folder)
        options = f"-Wl,--version-script=exports.map,-soname,{shared},-z,defs,--gc-sections"
        zig(*cc, "-shared", "-s", options, *objects, "-lm", *backend.link_flags, "-o", shared, folder=folder)
        archive.result()
    if runs_natively(target.machine):
        return [shared, static]
    (folder / "runner.c").write_text(glue.render("runner.c", program, target, backend))
    zig(*cc, "-s", "runner.c", shared, "-Wl,-rpath,$ORIGIN", "-o", runner_name(prefix), folder=folder)
    return [shared, static, runner_name(prefix)]


def _write_kernels(program: Program, backend: Backend, folder: Path) -> list[str]:
    tag = glue.private_tag(program.manifest.prefix)
    objects = [*program.kernels.values(), *backend.objects]
    for index, code in enumerate(objects):
        (folder / f"kernel{index}.o").write_bytes(code.replace(glue.HALIDE_PREFIX.encode(), tag.encode()))
    return [f"kernel{index}.o" for index in range(len(objects))]


def _assemble_weights(program: Program, target: Target, backend: Backend, folder: Path) -> str:
    with (folder / "weights.bin").open("wb") as file:
        for offset, array in program.weights.items():
            file.seek(offset, os.SEEK_SET)
            file.write(array.data)
        file.truncate(program.manifest.weight_bytes)
    (folder / "weights.s").write_text(glue.render("weights.s", program, target, backend))
    assemble(folder / "weights.s", target)
    return "weights.o"
