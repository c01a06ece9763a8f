"""`netkiln run`."""

import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from netkiln import units
from netkiln.cli import options
from netkiln.errors import NetkilnError

if TYPE_CHECKING:
    from netkiln.targets.runners import Array


def run(
    model: options.ModelOrBuild,
    inputs: Annotated[list[str], Argument(metavar="[NAME=]FILE...", help="A .npy file or an image for each input.")],
    mean: options.Mean = "0",
    scale: options.Scale = "1",
    bgr: options.Bgr = False,
    save: Annotated[Path | None, Option("--out", "-o", metavar="FILE", help="Saves the outputs: .npy or .npz.")] = None,
    labels: Annotated[Path | None, Option(metavar="FILE", help="Names the classes, one to a line.")] = None,
    top: Annotated[int, Option(min=1, metavar="N", help="How many of the best classes to print.")] = 5,
    threads: options.Threads = 0,
    target: options.Target = "host",
    on: options.On = None,
    shapes: options.Shapes = None,
    outputs: options.Outputs = None,
    schedule: options.Schedule = "default",
) -> None:
    """Runs a model once on arrays or photos, and prints its outputs."""
    from netkiln.arrays import write_arrays
    from netkiln.builds import build_folder
    from netkiln.targets.manifest import read_manifest
    from netkiln.targets.model import load

    names = labels.read_text("utf-8-sig", "replace").rstrip().splitlines() if labels else []
    sizes = options.parse_shapes(shapes)
    with tempfile.TemporaryDirectory() as scratch:
        if folder := build_folder(model, sizes, outputs, target, schedule):
            arrays = options.read_inputs(inputs, read_manifest(folder).inputs, mean, scale, bgr)
        else:
            from netkiln import compiler
            from netkiln.subject import open_subject, target_on

            subject = open_subject(model, sizes, outputs)
            arrays = options.read_inputs(inputs, subject.inputs, mean, scale, bgr)
            folder = compiler.compile(
                subject.network, target_on(target, on).name if on else target, scratch, schedule=schedule
            )
        results = load(folder, threads, on=on).run(arrays)
    if names and not any(array.size == len(names) for array in results.values()):
        raise NetkilnError(f"{labels} has {len(names)} labels, but no output has that many values")
    if save:
        write_arrays(save, results)
    for name, array in results.items():
        print(f"{name}: {array.dtype} {units.shape(array.shape)}")
        print(_describe(array, names, top))


def _describe(array: "Array", labels: list[str], top: int) -> str:
    import numpy as np

    values = array.squeeze()
    if values.ndim != 1 or values.dtype.kind != "f":
        return np.array2string(values, precision=4, suppress_small=True, threshold=100, max_line_width=120)
    names = labels if len(labels) == values.size else [""] * values.size
    best = np.argsort(-values, kind="stable")[:top]
    return "\n".join(f"{index:7} {values[index]:12.6g}  {names[index]}".rstrip() for index in best)
