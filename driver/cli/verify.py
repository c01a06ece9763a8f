"""`netkiln verify`."""

from typing import Annotated

from typer import Argument, Exit

from netkiln.cli import options
from netkiln.cli.printing import print_table


def verify(
    model: Annotated[str, Argument(metavar="MODEL", help="An ONNX, ncnn, Caffe or TFLite file.")],
    target: options.Target = "host",
    on: options.On = None,
    schedule: options.Schedule = "default",
    shapes: options.Shapes = None,
    outputs: options.Outputs = None,
    inputs: options.Inputs = None,
    mean: options.Mean = "0",
    scale: options.Scale = "1",
    bgr: options.Bgr = False,
) -> None:
    """Compares a build with the model format's own engine."""
    from netkiln import verification

    result = verification.verify(
        model,
        target,
        on=on,
        schedule=schedule,
        shapes=options.parse_shapes(shapes),
        outputs=outputs,
        inputs=lambda ports: options.read_inputs(inputs, ports, mean, scale, bgr),
    )
    rows = ([name, f"{gap:.1e}", "ok" if gap <= result.limit else "DIFFERS"] for name, gap in result.distances.items())
    print_table(f"Against {result.engine}, with a limit of {result.limit:.1e}", ["tensor", ">distance", ""], rows)
    if result:
        return print(f"{model} matches {result.engine}.")
    if not (fault := result.fault):
        print("Every layer and every fused group matches when it has memory of its own.")
    else:
        what = "Every layer matches unfused. The first fused group" if fault.only_when_fused else "The first layer"
        print(f"{what} that differs is {fault.name!r} ({'+'.join(fault.layers)}), by {fault.distance:.1e}.")
    raise Exit(1)
