"""Shaders, gathered into the texts that a driver compiles."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from netkiln.errors import BuildError
from netkiln.targets.gpu.description import Gpu
from netkiln.targets.gpu.shader import Launch, Shader

#: Metal's buffer slots. The other interfaces take more, so it serves as the limit for all.
MOST_BUFFERS = 31

_FIRST_KERNEL = "// Address spaces for"
_VARIABLE = re.compile(r"\b(__address_space_)?(_[^\W_]\w*|V\d+\b)")
_OPENCL_BUFFER = re.compile(r" (__address_space_\w+ (?:const )?\w+ \*)restrict (\w+)")


@dataclass
class Modules:
    texts: list[str] = field(default_factory=list)
    #: Every launch, and the module that has its entry point.
    launches: list[tuple[Launch, int]] = field(default_factory=list)


def gather(shaders: Iterable[Shader], gpu: Gpu) -> Modules:
    """Shaders with the same preamble share a module, since starting a driver's compiler costs more than a kernel."""
    modules, preambles = Modules(), dict[str | int, int]()
    for number, shader in enumerate(shaders):
        source, launches = shader.source, list[Launch]()
        for launch in shader.launches:
            if len(launch.buffers) > MOST_BUFFERS:
                raise BuildError(f"a GPU kernel can take {MOST_BUFFERS} tensors, but one needs {len(launch.buffers)}")
            launches.append(replace(launch, entry=f"launch{len(modules.launches) + len(launches)}"))
            source = re.sub(rf"\b{launch.entry}(?=\b|_param_)", launches[-1].entry, source)
            if gpu.api == "cuda":
                source = _with_thread_bound(source, launches[-1])
        preamble, marker, kernels = _without_comments(source).partition(_FIRST_KERNEL)
        kernels = _with_variables_numbered(kernels)
        module = preambles.setdefault(preamble if marker else number, len(preambles))
        if module == len(modules.texts):
            modules.texts.append(preamble)
        modules.texts[module] += marker + (_with_offsets(kernels) if gpu.api == "opencl" else kernels)
        modules.launches += [(launch, module) for launch in launches]
    return modules


def _without_comments(source: str) -> str:
    return re.sub(rf"[ \t]*(?!{_FIRST_KERNEL})//.*", "", source)


def _with_variables_numbered(kernels: str) -> str:
    """Halide's names hold counts of all that this process has made, so they differ from one build to the next."""
    numbers: dict[str, int] = {}
    return _VARIABLE.sub(lambda found: f"{found[1] or ''}_{numbers.setdefault(found[2], len(numbers))}", kernels)


def _with_thread_bound(ptx: str, launch: Launch) -> str:
    """Tells NVIDIA's assembler the size of a block, so that it takes no more registers than one can have."""
    return re.sub(rf"(\.entry {launch.entry}\([^)]*\))", rf"\1\n.maxntid {math.prod(launch.threads)}", ptx)


def _with_offsets(kernels: str) -> str:
    """Gives each buffer an offset in bytes. A sub-buffer cannot start part-way through a concatenation."""

    def rewrite(signature: re.Match[str]) -> str:
        parameters = _OPENCL_BUFFER.sub(r" __global char *\2_space, ulong \2_offset", signature[0])
        pointers = _OPENCL_BUFFER.findall(signature[0])
        return parameters + "".join(f" {to}restrict {x} = ({to})({x}_space + {x}_offset);\n" for to, x in pointers)

    return re.sub(r"__kernel void launch\d+\([^)]*\)\n\{\n", rewrite, kernels)
