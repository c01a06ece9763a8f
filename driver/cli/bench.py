"""`netkiln bench`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

from netkiln import units
from netkiln.cli import options
from netkiln.cli.printing import print_table

if TYPE_CHECKING:
    from netkiln.timing.results import Benchmark, Entrant


def bench(
    model: options.ModelOrBuild,
    schedules: Annotated[
        list[str] | None,
        Option("--schedule", metavar="NAME|FILE", help="An entrant: default, naive, an autoscheduler or a .json."),
    ] = None,
    against: Annotated[
        list[str] | None, Option(metavar="A,B", help="Peers: onnxruntime, openvino, ncnn, litert, opencv.")
    ] = None,
    twins: Annotated[
        list[Path] | None, Option("--twin", metavar="FILE", help="The same model in a format that a peer reads.")
    ] = None,
    threads: options.Threads = 1,
    seconds: Annotated[float, Option(metavar="S", help="How long to time each entrant.")] = 2,
    layers: Annotated[bool, Option("--layers", help="Also times each kernel, against the roofline.")] = False,
    report: Annotated[Path | None, Option(metavar="FILE", help="Writes a self-contained HTML page.")] = None,
    as_json: Annotated[bool, Option("--json", help="Prints JSON in place of tables.")] = False,
    target: options.Target = "host",
    on: options.On = None,
    shapes: options.Shapes = None,
    outputs: options.Outputs = None,
    inputs: options.Inputs = None,
    mean: options.Mean = "0",
    scale: options.Scale = "1",
    bgr: options.Bgr = False,
) -> None:
    """Times schedules and other engines, after checking their outputs."""
    from netkiln.files import replacing
    from netkiln.timing import contest
    from netkiln.timing.report import html_report

    result = contest.bench(
        model,
        schedules or ["default"],
        [name.strip().lower() for names in against or () for name in names.split(",")],
        threads=threads,
        seconds=seconds,
        layers=layers or report is not None,
        target=target,
        on=on,
        shapes=options.parse_shapes(shapes),
        outputs=outputs,
        inputs=lambda ports: options.read_inputs(inputs, ports, mean, scale, bgr),
        twins=twins or (),
    )
    if as_json:
        print(result.to_json())
    else:
        for entrant in result.entrants:
            if layers and entrant.kernels:
                _print_kernels(entrant)
        _print_entrants(result)
    if report:
        with replacing(report) as file:
            file.write(html_report(result).encode(errors="replace"))
    if any(entrant.status != "ok" and not entrant.is_peer for entrant in result.entrants):
        raise Exit(1)


def _print_kernels(entrant: "Entrant") -> None:
    total = sum(kernel.seconds for kernel in entrant.kernels)
    print_table(
        f"Kernels of {entrant.name}",
        [">step", "group", "layers", ">ms", ">share", ">GFLOP/s", ">moved", ">of roofline"],
        (
            [
                step,
                kernel.name,
                "+".join(kernel.layers),
                units.milliseconds(kernel.seconds),
                f"{kernel.seconds / total:.1%}",
                f"{kernel.gflops:.1f}",
                units.count(kernel.bytes_moved, "B"),
                f"{kernel.roofline_share:.0%}" if kernel.roofline_share else "",
            ]
            for step, kernel in enumerate(entrant.kernels)
        ),
    )


def _print_entrants(result: "Benchmark") -> None:
    print_table(
        f"{result.model}: {units.count(result.operations, 'FLOP')}, threads: {result.threads}, {result.cpu}",
        ["entrant", ">median ms", ">spread", ">GFLOP/s", ">relative", ">first result ms", ">distance"],
        (
            [
                entrant.name,
                units.milliseconds(entrant.median),
                f"{entrant.spread:.1%}",
                f"{entrant.gflops:.1f}",
                f"{entrant.ratio:.2f}x" if entrant.ratio else "",
                units.milliseconds(entrant.first_result or 0),
                f"{entrant.distance:.0e}",
            ]
            for entrant in result.entrants
            if entrant.median
        ),
    )
    for entrant in result.entrants:
        if entrant.status != "ok":
            print(f"{entrant.name} is not counted: {entrant.note}")
    print(result.check)
    if result.is_emulated:
        print("These times are emulated, and say little of the real machine.")
    if roofline := result.roofline:
        print(
            f"Roofline: {units.count(roofline.operations_per_second, 'FLOP/s')}, and "
            f"{units.count(roofline.bytes_per_second, 'B/s')} over {units.count(roofline.footprint_bytes, 'B')}."
        )
