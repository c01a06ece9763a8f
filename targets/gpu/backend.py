"""What a GPU adds to a library."""

import json
from pathlib import Path

import jinja2

from netkiln.targets.backend import Backend
from netkiln.targets.description import Target
from netkiln.targets.glue import HALIDE_PREFIX
from netkiln.targets.gpu import emulator
from netkiln.targets.gpu.devices import DEVICE_VARIABLE
from netkiln.targets.gpu.modules import MOST_BUFFERS, gather
from netkiln.targets.gpu.shader import Shader
from netkiln.targets.identifiers import distinct_identifiers
from netkiln.targets.program import Program

_FOLDER = Path(__file__).parent
_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(_FOLDER), undefined=jinja2.StrictUndefined, trim_blocks=True
)


def gpu_backend(program: Program, target: Target, folder: Path) -> Backend:
    """`folder` is the build's scratch folder, which is on the include path."""
    gpu, manifest = target.gpu, program.manifest
    assert gpu
    shaders = {key.removeprefix(HALIDE_PREFIX): Shader.from_bytes(data) for key, data in program.shaders.items()}
    modules = gather(shaders.values(), gpu)
    entry = manifest.entries[0]
    names = distinct_identifiers(port.name for port in (*entry.inputs, *entry.outputs))
    facts = {
        "gpu": gpu,
        "quoted": json.dumps,
        "prefix": manifest.prefix,
        "shaders": shaders,
        "modules": modules,
        "ports": [f"{'in' if i < len(entry.inputs) else 'out'}_{name}" for i, name in enumerate(names)],
        "most_buffers": MOST_BUFFERS,
        "device_variable": DEVICE_VARIABLE,
    }
    (folder / "shaders.h").write_text(_TEMPLATES.get_template("shaders.h.j2").render(facts))
    libraries = ("-ldl",) if target.platform.system == "linux" else ()
    return Backend(
        _FOLDER / "gpu_backend.h",
        objects=(emulator.compile_shaders(modules, target, folder),) if gpu.is_emulated else (),
        compile_flags=(f"-iquote{folder}",),
        link_flags=libraries,
        static_link_flags=libraries,
        declarations=_TEMPLATES.get_template("declarations.h.j2").render(facts),
        definitions=_TEMPLATES.get_template("definitions.c.j2").render(facts),
    )
