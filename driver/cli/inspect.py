"""`netkiln inspect`."""

from typing import TYPE_CHECKING, Annotated

from typer import Option

from netkiln import units
from netkiln.cli import options
from netkiln.cli.printing import print_table
from netkiln.errors import NetkilnError

if TYPE_CHECKING:
    from netkiln.inspection import Inspection
    from netkiln.schedules.records import GroupSchedule, Tiling
    from netkiln.targets.manifest import Manifest


def inspect(
    model: options.ModelOrBuild,
    loops: Annotated[str | None, Option(metavar="GROUP", help="Prints a group's loop nest, by name or step.")] = None,
    statement: Annotated[str | None, Option(metavar="GROUP", help="Prints its whole Halide statement.")] = None,
    assembly: Annotated[str | None, Option(metavar="GROUP", help="Prints its assembly.")] = None,
    target: options.Target = "host",
    shapes: options.Shapes = None,
    outputs: options.Outputs = None,
    schedule: options.Schedule = "default",
) -> None:
    """Lists layers, groups and memory, or prints a kernel's code."""
    from netkiln import inspection
    from netkiln.builds import build_folder
    from netkiln.targets.manifest import read_manifest

    sizes, wants_code = options.parse_shapes(shapes), loops or statement or assembly
    if folder := build_folder(model, sizes, outputs, target, schedule):
        if wants_code:
            raise NetkilnError(f"a build keeps no source: give the model, with --schedule {folder / 'schedule.json'}")
        return _print_build(read_manifest(folder))
    found = inspection.inspect(model, target, schedule=schedule, shapes=sizes, outputs=outputs)
    for group, form in ((loops, found.loop_nest), (statement, found.statement), (assembly, found.assembly)):
        if group:
            print(form(group))
    if not wants_code:
        _print_network(found)


def _print_network(found: "Inspection") -> None:
    net, plan = found.network, found.plan
    print_table(
        "Layers",
        ["name", "layer", "shape", ">operations", ">weights"],
        (
            [
                tensor.name,
                tensor.layer.kind if tensor.layer else "",
                units.shape(tensor.shape),
                units.count(tensor.operations),
                units.count(size, "B") if (size := sum(x.nbytes for x in tensor.inputs if x.is_constant)) else "",
            ]
            for tensor in net.layers()
        ),
    )
    print_table(
        f"Fused groups, for {plan.target.name}",
        [">step", "group", "layers", "shape", ">operations", "schedule"],
        (
            [
                step,
                group.name,
                " > ".join("+".join(stage.spec.kinds) for stage in group.stages),
                units.shape(group.result.shape),
                units.count(group.operations),
                _schedule_text(group.schedule) + (", on the CPU" if plan.target.gpu and not group.schedule.gpu else ""),
            ]
            for step, group in enumerate(plan.groups)
        ),
    )
    for role, ports in (("input", net.inputs), ("output", net.outputs)):
        for name, tensor in ports.items():
            print(f"{role} {name}: {tensor.dtype} {units.shape(tensor.shape)}")
    print(
        f"{len(net.layers())} layers in {len(plan.groups)} kernels, {units.count(net.operations, 'FLOP')}, "
        f"{units.count(found.weight_bytes, 'B')} of weights, an arena of {units.count(found.arena_bytes, 'B')} "
        f"for at most {units.count(found.live_bytes, 'B')} alive at once"
    )


def _print_build(built: "Manifest") -> None:
    print_table(
        f"Fused groups, for {built.target}",
        [">step", "group", "layers", ">operations", ">moved"],
        (
            [index, step.name, "+".join(step.layers), units.count(step.operations), units.count(step.bytes_moved, "B")]
            for index, step in enumerate(built.steps)
        ),
    )
    for role, ports in (("input", built.inputs), ("output", built.outputs)):
        for port in ports:
            print(f"{role} {port.name}: {port.dtype} {units.shape(port.shape)}")
    print(build_summary(built))


def build_summary(built: "Manifest") -> str:
    return (
        f"{len(built.steps)} kernels, {units.count(built.operations, 'FLOP')}, "
        f"{units.count(built.weight_bytes, 'B')} of packed weights, an arena of {units.count(built.arena_bytes, 'B')}, "
        f"{units.count(built.scratch_bytes, 'B')} of scratch a thread"
    )


def _schedule_text(schedule: "GroupSchedule") -> str:
    if schedule.method != "tiled":
        return str(schedule.gpu or schedule.method)
    return " > ".join(map(_tiling_text, schedule.stages)) + (f", bands of {schedule.band}" if schedule.band else "")


def _tiling_text(tiling: "Tiling") -> str:
    winograd = f"Winograd {tiling.winograd.height}x{tiling.winograd.width}, " if tiling.winograd else ""
    return f"{winograd}tile {tiling.rows}x{tiling.columns}x{tiling.width}"
