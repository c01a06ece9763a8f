"""`netkiln quantize`."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from netkiln.cli import options
from netkiln.cli.printing import print_table
from netkiln.errors import NetkilnError


def quantize(
    model: options.Model,
    calibration: Annotated[
        Path, Option(metavar="FOLDER", help="Typical inputs: images, .npy or .npz files. Or an ncnn .table file.")
    ],
    out: Annotated[Path | None, Option("--out", "-o", metavar="FILE", help="NAME.nkq by default.")] = None,
    method: Annotated[Literal["minmax", "percentile", "kl"], Option(help="How ranges are chosen.")] = "minmax",
    percentile: Annotated[float, Option(metavar="P", help="The share of values that its method keeps.")] = 99.999,
    keep_float: Annotated[list[str] | None, Option(metavar="NAME", help="Leaves this layer in float.")] = None,
    keep_worst: Annotated[int, Option(min=0, metavar="N", help="Leaves the N layers that lose most in float.")] = 0,
    shapes: options.Shapes = None,
    outputs: options.Outputs = None,
    mean: options.Mean = "0",
    scale: options.Scale = "1",
    bgr: options.Bgr = False,
) -> None:
    """Makes an int8 model, and shows each layer's error."""
    from netkiln.dsl.archive import SUFFIX
    from netkiln.quantizing import quantizer
    from netkiln.targets.identifiers import library_prefix

    if out and out.suffix.lower() != SUFFIX:
        raise NetkilnError(f"--out takes a {SUFFIX} file, not {out}")
    net = quantizer.quantize(
        model,
        calibration,
        method=method,
        percentile=percentile,
        keep_float=keep_float or (),
        keep_worst=keep_worst,
        shapes=options.parse_shapes(shapes),
        outputs=outputs,
        mean=options.parse_numbers(mean, "--mean"),
        scale=options.parse_numbers(scale, "--scale"),
        bgr=bgr,
    )
    net.save(out := out or Path(library_prefix(net.name) + SUFFIX))
    if net.errors:
        rows = [
            (e.name, "int8" if e.is_int8 else "float", f"{e.alone:.2%}", f"{e.accumulated:.2%}") for e in net.errors
        ]
        print_table("Error against float", ["layer", "runs in", ">alone in int8", ">accumulated"], rows)
    print(f"Saved {out}, which every command takes as a model")
