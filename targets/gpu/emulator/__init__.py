"""Metal without a Mac: the shaders compiled as C++, and stand-ins for the objects that the glue sends messages to."""

import re
import shutil
from pathlib import Path

from netkiln.targets.description import Target
from netkiln.targets.gpu.modules import Modules
from netkiln.targets.toolchain import clang

_HEADER = Path(__file__).with_name("metal_stdlib.h")
#: What a kernel is given for each of the attributes on its parameters.
_BINDINGS = {
    "threadgroup_position_in_grid": "at->group",
    "thread_position_in_threadgroup": "at->thread_in_group",
    "buffer": "emulator::pointer{{at->buffers[{}]}}",
    "threadgroup": "emulator::pointer{{at->threadgroup_memory}}",
}


def compile_shaders(modules: Modules, target: Target, folder: Path) -> bytes:
    """An object with the modules' text, compiled unchanged, and a table of their kernels."""
    shutil.copy(_HEADER, folder / _HEADER.stem)
    entries = []
    for text in modules.texts:
        for name, parameters, body in re.findall(r"kernel void (\w+)\((.*?)\)\n\{(.*?)\n\}", text, re.DOTALL):
            attributes = re.findall(r"\[\[ (\w+)(?:\((\d+)\))? \]\]", parameters)
            call = f"{name}({', '.join(_BINDINGS[kind].format(slot) for kind, slot in attributes)})"
            slots, has_barrier = sum(kind == "buffer" for kind, _ in attributes), "threadgroup_barrier" in body
            entries.append(f'{{"{name}", [](const emulator::place *at) {{ {call}; }}, {slots}, {int(has_barrier)}}},\n')
    table = f'extern "C" const emulator::entry halide_emulated_kernels[] = {{\n{"".join(entries)}{{}}}};\n'
    (folder / "shaders.cpp").write_text("".join([f"#include <{_HEADER.stem}>\n", *modules.texts, table]))
    flags = ["-std=c++17", "-O1", "-w", "-fPIC", "-fvisibility=hidden", "-fno-exceptions", "-fno-strict-aliasing"]
    flags += ["-flax-vector-conversions=none", "-fmax-type-align=2"]  # Metal's packed vectors need no alignment
    clang(target.platform, *flags, "-I.", "-c", "shaders.cpp", folder=folder)
    return (folder / "shaders.o").read_bytes()
