"""Makes a program into a build folder."""

import os
import re
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from pathlib import Path

from netkiln.errors import BuildError
from netkiln.targets import glue, manifest
from netkiln.targets.backend import Backend
from netkiln.targets.description import Target
from netkiln.targets.gpu.backend import gpu_backend
from netkiln.targets.linking import archive, libraries, link
from netkiln.targets.platforms import PLATFORMS, Platform
from netkiln.targets.program import Program
from netkiln.targets.staging import Staging
from netkiln.targets.toolchain import assemble, cc, clang

_C_FLAGS = ("-O2", "-fPIC", "-fvisibility=hidden", "-fno-stack-protector", "-Wno-incompatible-library-redeclaration")
#: Each packing thread holds a few copies of one layer's weights.
_MOST_THREADS = 6


def write_library(program: Program, target: Target, out: Path, extra_files: Mapping[str, str]) -> None:
    """Writes the libraries, header and manifest. Files in `out` are replaced only once all have been made."""
    try:
        out.mkdir(parents=True, exist_ok=True)
        with (
            Staging(out) as staging,
            ThreadPoolExecutor(min((os.cpu_count() or 1) + 1, _MOST_THREADS)) as threads,
        ):
            folder, prefix = staging.folder, program.manifest.prefix
            backend = gpu_backend(program, target, folder) if target.gpu else glue.CPU_BACKEND
            texts = {**_texts(program, target, backend), **extra_files, manifest.FILE_NAME: program.manifest.to_json()}
            exports = re.findall(rf"\b({prefix}_[a-z]\w*)\(", next(iter(texts.values())))
            objects = _make_objects(program, target, backend, folder, threads)
            static = threads.submit(archive, target.platform, prefix, objects, folder)
            link(target.platform, prefix, [*objects, *backend.link_flags], exports, folder)
            static.result()
            for file, text in texts.items():
                (folder / file).write_text(text, encoding="utf-8", newline="\n")
            _install([*texts, *libraries(target.platform, prefix)], prefix, staging, out)
    except OSError as error:
        raise BuildError(f"cannot write the build to {out}: {error}") from error


def _texts(program: Program, target: Target, backend: Backend) -> dict[str, str]:
    templates = _templates(target.platform, program.manifest.prefix)
    return {file: glue.render(template, program, target, backend) for file, template in templates.items()}


def _templates(platform: Platform, prefix: str) -> dict[str, str]:
    """By the files that they make, the header first."""
    if platform.system == "wasm":
        return {f"{prefix}.h": "model.h", f"{prefix}.mjs": "model.mjs"}
    return {f"{prefix}.h": "model.h", f"{prefix}Config.cmake": "Config.cmake", f"{prefix}.pc": "model.pc"}


def _make_objects(program: Program, target: Target, backend: Backend, folder: Path, threads: Executor) -> list[str]:
    (folder / "model.c").write_text(glue.render("model.c", program, target, backend))
    includes = [f"-iquote{path}" for path in (glue.FOLDER, backend.header.parent)]
    flags = [*_C_FLAGS, *includes, *backend.compile_flags, "-c", "model.c", "-o", "model.o"]
    # Only a GPU's back end may include the C library's headers, and only where zig has them.
    compiler = cc if target.gpu and target.platform.library else clang
    driver = threads.submit(compiler, target.platform, *flags, folder=folder)

    tag = glue.private_tag(program.manifest.prefix)
    kernels = {f"kernel{index}.o": code for index, code in enumerate([*program.kernels.values(), *backend.objects])}
    for file, code in kernels.items():
        (folder / file).write_bytes(code.replace(glue.HALIDE_PREFIX.encode(), tag.encode()))

    _write_weights(program, folder / "weights.bin", threads)
    (folder / "weights.s").write_text(glue.render("weights.s", program, target, backend))
    assemble(folder / "weights.s", target)
    driver.result()
    return ["model.o", "weights.o", *kernels]


def _write_weights(program: Program, path: Path, threads: Executor) -> None:
    def write(offset: int) -> None:
        with path.open("r+b") as file:
            file.seek(offset)
            file.write(program.weights[offset]().data)

    path.touch()
    os.truncate(path, program.manifest.weight_bytes)
    list(threads.map(write, program.weights))


def _install(files: Sequence[str], prefix: str, staging: Staging, out: Path) -> None:
    """Moves `files` into `out`, where the last build's must not stay if they were for another platform."""
    try:
        last = manifest.read_manifest(out)
    except BuildError:
        last = None
    # The header vouches for all of a network's files, and another network's manifest for those that they share.
    header = out / f"{prefix}.h"
    is_ours = b"_NETKILN_H" in header.read_bytes() if header.exists() else last and last.prefix == prefix
    for file in files:
        if (out / file).is_dir() or ((out / file).exists() and not (is_ours or (last and file.endswith(".json")))):
            raise BuildError(f"{out / file} is not from a netkiln build; move it, or build into another folder")
    before = PLATFORMS[last.machine] if last and last.prefix == prefix else None
    earlier = [*libraries(before, prefix), *_templates(before, prefix)] if before else []
    staging.install(files, [file for file in earlier if file not in files])
