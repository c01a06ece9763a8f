"""The text around the kernels: a header, the tables that drive them, a small runtime, and files for build systems."""

import hashlib
from dataclasses import asdict, dataclass
from itertools import zip_longest
from pathlib import Path

import jinja2
import numpy as np

from netkiln.targets.backend import Backend
from netkiln.targets.description import Target
from netkiln.targets.identifiers import distinct_identifiers
from netkiln.targets.manifest import Entry, Manifest
from netkiln.targets.program import FIRST_PORT, Program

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
    macro: str
    address: str
    declaration: str
    shape: list[int]
    count: int
    bytes: int


@dataclass(frozen=True)
class _CEntry:
    ports: list[_CPort]
    input_count: int
    #: The name of each function that runs it, its parameters, and the batch that it asks for.
    functions: list[tuple[str, str, str]]


def private_tag(prefix: str) -> str:
    """What replaces `halide_` in a library's inner symbols, so that several link into one program.

    It has the same length, so an object file of any format is renamed by replacing bytes.
    """
    return f"k{hashlib.sha256(prefix.encode()).hexdigest()[: len(HALIDE_PREFIX) - 2]}_"


def render(template: str, program: Program, target: Target, backend: Backend) -> str:
    manifest, prefix = program.manifest, program.manifest.prefix
    entries = [_c_entry(manifest, entry) for entry in manifest.entries]
    port_bytes = zip_longest(*([port.bytes for port in entry.ports] for entry in entries), fillvalue=0)
    return _TEMPLATES.get_template(f"{template}.j2").render(
        program=program,
        manifest=manifest,
        target=target,
        backend=backend,
        prefix=prefix,
        PREFIX=prefix.upper(),
        tag=private_tag(prefix),
        entries=entries,
        script_entries=[_script_entry(entry) for entry in manifest.entries],
        space_bytes=[manifest.arena_bytes, manifest.weight_bytes, manifest.state_bytes, *map(max, port_bytes)],
        first_port=FIRST_PORT,
        static_link_flags=[*target.platform.libraries, *backend.static_link_flags],
        halide_type=_halide_type,
        private=lambda symbol: symbol.replace(HALIDE_PREFIX, private_tag(prefix)),
    )


def _c_entry(manifest: Manifest, entry: Entry) -> _CEntry:
    given, ports = [*entry.inputs, *entry.outputs], []
    macros = (manifest.prefix if entry is manifest.entries[0] else f"{manifest.prefix}_{entry.name}").upper()
    for index, (port, name) in enumerate(zip(given, distinct_identifiers(port.name for port in given), strict=True)):
        qualifier, parameter = ("const ", f"in_{name}") if index < len(entry.inputs) else ("", f"out_{name}")
        declaration = f"{qualifier}{_C_TYPES.get(port.dtype, f'{port.dtype}_t')} *{parameter}"
        if manifest.parameters and qualifier and not port.shape:  # such as a learning rate
            declaration, parameter = declaration.removeprefix(qualifier).replace("*", ""), f"&{parameter}"
        size = port.count * np.dtype(port.dtype).itemsize
        ports.append(_CPort(f"{macros}_{name.upper()}", parameter, declaration, port.shape, port.count, size))
    function, parameters = f"{manifest.prefix}_{entry.name}", ", ".join(port.declaration for port in ports)
    batched = [(f"{function}_batch", f"int batch, {parameters}", "batch")] if manifest.max_batch else []
    return _CEntry(ports, len(entry.inputs), [(function, parameters, "1"), *batched])


def _script_entry(entry: Entry) -> dict[str, object]:
    return {"name": entry.name, "inputs": [*map(asdict, entry.inputs)], "outputs": [*map(asdict, entry.outputs)]}


def _halide_type(name: str) -> str:
    """The code and bits of a halide_type_t."""
    dtype = np.dtype(name)
    return "1, 1" if dtype.kind == "b" else f"{'iuf'.index(dtype.kind)}, {8 * dtype.itemsize}"
