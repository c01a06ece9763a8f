"""The C around the kernels: a header, the tables that drive them, and a small runtime."""

import hashlib
import math
from dataclasses import dataclass
from pathlib import Path

import jinja2
import numpy as np

from netkiln.targets.backend import Backend
from netkiln.targets.description import Target
from netkiln.targets.identifiers import distinct_identifiers
from netkiln.targets.manifest import Manifest
from netkiln.targets.program import Program

FOLDER = Path(__file__).parent
CPU_BACKEND = Backend(FOLDER / "cpu_backend.h")
HALIDE_PREFIX = "halide_"

_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(FOLDER),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    keep_trailing_newline=True,
)
_C_TYPES = {"float32": "float", "float64": "double", "float16": "uint16_t", "bool": "uint8_t"}


@dataclass(frozen=True)
class _CPort:
    identifier: str
    parameter: str
    declaration: str
    shape: list[int]
    count: int
    bytes: int


def private_tag(prefix: str) -> str:
    """What replaces `halide_` in a library's inner symbols, so that several link into one program.

    It has the same length, so an object file of any format is renamed by replacing bytes.
    """
    return f"k{hashlib.sha256(prefix.encode()).hexdigest()[: len(HALIDE_PREFIX) - 2]}_"


def render(template: str, program: Program, target: Target, backend: Backend) -> str:
    prefix = program.manifest.prefix
    return _TEMPLATES.get_template(f"{template}.j2").render(
        manifest=program.manifest,
        steps=program.steps,
        kernels=program.kernels,
        target=target,
        backend=backend,
        prefix=prefix,
        PREFIX=prefix.upper(),
        tag=private_tag(prefix),
        ports=_c_ports(program.manifest),
        halide_type=_halide_type,
        private=lambda symbol: symbol.replace(HALIDE_PREFIX, private_tag(prefix)),
    )


def _c_ports(manifest: Manifest) -> list[_CPort]:
    ports = [*manifest.inputs, *manifest.outputs]
    described = []
    for index, (port, name) in enumerate(zip(ports, distinct_identifiers(port.name for port in ports), strict=True)):
        qualifier, parameter = ("const ", f"in_{name}") if index < len(manifest.inputs) else ("", f"out_{name}")
        declaration = f"{qualifier}{_C_TYPES.get(port.dtype, f'{port.dtype}_t')} *{parameter}"
        count = math.prod(port.shape)
        described.append(_CPort(name, parameter, declaration, port.shape, count, count * np.dtype(port.dtype).itemsize))
    return described


def _halide_type(name: str) -> str:
    """The code and bits of a halide_type_t."""
    dtype = np.dtype(name)
    return "1, 1" if dtype.kind == "b" else f"{'iuf'.index(dtype.kind)}, {8 * dtype.itemsize}"
