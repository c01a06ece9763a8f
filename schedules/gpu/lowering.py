"""A group's Halide pipeline for a GPU, and the shader that Halide makes of it."""

import re
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import halide as hl

from netkiln.dsl.layer import Source
from netkiln.dsl.layers.conv import Conv
from netkiln.dsl.layers.pool import Pool
from netkiln.dsl.types import HALIDE_TYPES
from netkiln.errors import BuildError
from netkiln.rounding import round_up
from netkiln.schedules import packing
from netkiln.schedules.gpu.access import types_used
from netkiln.schedules.gpu.expressions import depthwise
from netkiln.schedules.gpu.folds import is_fold, schedule_folds
from netkiln.schedules.gpu.generic import schedule_threads
from netkiln.schedules.gpu.matrices import as_matrices
from netkiln.schedules.gpu.product import divide, tiled_product
from netkiln.schedules.gpu.records import GpuTiling
from netkiln.schedules.gpu.winograd import winograd_conv
from netkiln.schedules.layout import ALIGNMENT
from netkiln.schedules.padding import Branchless
from netkiln.schedules.pipeline import StageFuncs, define_chain
from netkiln.schedules.records import Tiling, Winograd
from netkiln.schedules.spec import Operand, StageSpec
from netkiln.schedules.statements import allocations, constant
from netkiln.targets.description import Target
from netkiln.targets.gpu.shader import Launch, Shader

_RUN = re.compile(r'halide_\w+_run\(\S+, "(\w+)", (.*?), \(void \*\)make_struct\(.*?\), (.*)')


def scheduled(specs: Sequence[StageSpec], tiling: GpuTiling) -> list[StageSpec]:
    """The stages, with the weights of a product in panels as wide as its blocks."""
    matrices, size = as_matrices(specs[-1]), tiling.winograd
    if matrices and matrices.is_packed:
        packed = Tiling(lanes=tiling.width, winograd=Winograd(size, size, 1, 1) if size > 1 else None)
        return [*specs[:-1], packing.scheduled(specs[-1], packed)]
    return list(specs)


def lower(specs: Sequence[StageSpec], tiling: GpuTiling, target: Target, symbol: str) -> hl.Module:
    assert target.gpu
    *producers, spec = scheduled(specs, tiling)
    if work := divide(specs, tiling, target.gpu):
        parameters: list[hl.ImageParam] = []
        sources = [depthwise(each, [_in_memory(x, parameters) for x in each.operands]) for each in producers]
        sources += [_in_memory(operand, parameters) for operand in spec.operands[len(producers) :]]
        if tiling.winograd > 1:
            result = winograd_conv(specs[0], tiling.winograd, sources, partial(tiled_product, work), target.gpu)
        else:
            result = tiled_product(work, sources)
    else:
        stage, parameters = _define(spec)
        schedule_folds(stage, tiling) if is_fold(spec) else schedule_threads(stage, spec, tiling)
        result = stage.result
    features = [*target.gpu.features, "no_runtime", "no_asserts", "no_bounds_query"]
    if target.gpu.api == "opencl":
        dtypes = {name for each in specs for name in types_used(each)}
        features += [name for dtype, name in (("float16", "cl_half"), ("float64", "cl_doubles")) if dtype in dtypes]
    if any(node.layer.strict_float for each in specs for node in each.nodes):
        features.append("strict_float")
    return result.compile_to_module(parameters, symbol, hl.Target("-".join([target.halide, *features])))


def _define(spec: StageSpec) -> tuple[StageFuncs, list[hl.ImageParam]]:
    anchor, *rest = spec.nodes
    if isinstance(anchor.layer, Conv | Pool) and anchor.layer.is_builtin:
        spec = replace(spec, nodes=(replace(anchor, layer=Branchless(anchor.layer)), *rest))
    (stage,), parameters = define_chain([spec], [Tiling()])
    for axis in (axis for axis, extent in enumerate(spec.shape) if extent == 1):
        stage.result.output_buffer().dim(axis).set_stride(0)  # or it would be an argument of the launch
    return stage, parameters


def _in_memory(operand: Operand, parameters: list[hl.ImageParam]) -> Source:
    parameters.append(parameter := hl.ImageParam(HALIDE_TYPES[operand.type.dtype], 1, f"operand{len(parameters)}"))
    parameter.set_host_alignment(operand.layout.alignment).dim(0).set_min(0)
    return Source(operand.type, lambda index: parameter[operand.layout.offset(index)])


def shader(module: hl.Module) -> Shader:
    """The module's device code and launches. Its host code is never compiled: the glue has tables in its place."""
    with tempfile.TemporaryDirectory() as folder:
        code, statement = Path(folder, "code"), Path(folder, "statement")
        module.compile({hl.OutputFileType.device_code: str(code), hl.OutputFileType.stmt: str(statement)})
        source, host = code.read_text().rstrip("\0"), statement.read_text().rpartition(f"func {module.name()} (")[2]
    arguments, _, body = host.partition(")")
    places = {name: (position, 0) for position, name in enumerate(arguments.split(", "))}
    scratch_bytes = 0
    for name, size, _ in allocations(body):
        places[name] = (Launch.SCRATCH, scratch_bytes)
        scratch_bytes += round_up(size, ALIGNMENT)
    launches = []
    for entry, sizes, rest in _RUN.findall(body):
        buffers = re.findall(r"([^\s(),]+)\.buffer", rest)
        is_fixed = re.fullmatch(r"[\d\s,+*()]+", sizes) and places.keys() >= set(buffers)
        if not is_fixed or rest.count("(uint8)") != len(buffers) + 1 or re.search(r"^\s*for \(", body, re.MULTILINE):
            raise BuildError("on a GPU, the size of each step of a layer must be known when it is compiled")
        *grid, shared_bytes = map(constant, sizes.split(", "))
        launches.append(Launch(entry, grid[:3], grid[3:], shared_bytes, [places[name] for name in buffers]))
    return Shader(source, launches, scratch_bytes)
