"""The arguments that several commands share."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from netkiln.errors import NetkilnError

if TYPE_CHECKING:
    from netkiln.targets.manifest import Port
    from netkiln.targets.runners import Array

Model = Annotated[str, Argument(metavar="MODEL", help="A model file, or file.py:name for a Network in Python.")]
ModelOrBuild = Annotated[str, Argument(metavar="MODEL", help="A model file, file.py:name or a build folder.")]
Target = Annotated[str, Option(metavar="NAME", help="What to build for, such as x86-64-avx2, arm64-linux or opencl.")]
On = Annotated[
    str | None,
    Option(metavar="ssh://HOST|qemu:CPU", help="Runs on another machine, or on one particular emulated CPU."),
]
Schedule = Annotated[str, Option(metavar="NAME|FILE", help="default, naive, an autoscheduler or a schedule.json.")]
Threads = Annotated[int, Option(min=0, metavar="N", help="0 is all the CPUs that this process may use.")]
Out = Annotated[Path | None, Option("--out", "-o", metavar="DIR", help="The build folder; build/NAME by default.")]
Shapes = Annotated[list[str] | None, Option("--shape", metavar="NAME=1x3x224x224", help="Fixes an input's shape.")]
Outputs = Annotated[list[str] | None, Option("--output", metavar="NAME", help="Cuts the graph at this tensor.")]
Inputs = Annotated[
    list[str] | None, Option("--input", metavar="[NAME=]FILE", help="A .npy file or an image, in place of noise.")
]
Mean = Annotated[str, Option(metavar="M[,M,M]", help="Subtracted from an image's pixels, which run from 0 to 255.")]
Scale = Annotated[str, Option(metavar="S[,S,S]", help="Multiplies them after that. Fractions such as 1/255 work.")]
Bgr = Annotated[bool, Option("--bgr", help="Orders an image's channels blue, green, red, before the mean.")]


def parse_shapes(texts: Sequence[str] | None) -> dict[str, tuple[int, ...]]:
    shapes = {}
    for text in texts or ():
        if not (parts := re.fullmatch(r"(.+)=([0-9]+(?:[x,][0-9]+)*)", text)):
            raise NetkilnError(f"--shape takes an input's name and sizes, as in image=1x3x224x224, not {text!r}")
        if parts[1] in shapes:
            raise NetkilnError(f"--shape gives {parts[1]!r} twice, and only compile takes several sizes")
        shapes[parts[1]] = tuple(map(int, re.split("[x,]", parts[2])))
    return shapes


def parse_sizes(texts: Sequence[str] | None) -> list[dict[str, tuple[int, ...]]]:
    """An input that is given several shapes has one in each size, in order. One that is given once has it in all."""
    given: dict[str, list[tuple[int, ...]]] = {}
    for text in texts or ():
        ((name, shape),) = parse_shapes([text]).items()
        given.setdefault(name, []).append(shape)
    count = max(map(len, given.values()), default=1)
    if any(len(shapes) not in (1, count) for shapes in given.values()):
        raise NetkilnError(f"with {count} sizes, give each input's --shape once or {count} times")
    return [{name: shapes[size % len(shapes)] for name, shapes in given.items()} for size in range(count)]


def read_inputs(
    texts: Sequence[str] | None, ports: Sequence["Port"], mean: str, scale: str, bgr: bool
) -> dict[str, "Array"]:
    """Arrays by input name, from NAME=FILE or from files in the inputs' order."""
    from netkiln.arrays import read_array
    from netkiln.photos import read_photo

    means, scales = parse_numbers(mean, "--mean"), parse_numbers(scale, "--scale")
    unfilled, arrays, photos = {port.name: port for port in ports}, {}, 0
    for text in texts or ():
        name, _, file = text.partition("=")
        if not file or Path(text).exists():
            name, file = next(iter(unfilled), ""), text
        if name not in unfilled:
            raise NetkilnError(f"no input is left for {text!r}; the inputs are {[port.name for port in ports]}")
        port = unfilled.pop(name)
        if file.lower().endswith(".npy"):
            arrays[name] = read_array(Path(file), port)
        else:
            arrays[name] = read_photo(file, port.shape, port.dtype, mean=means, scale=scales, bgr=bgr)
            photos += 1
    if not photos and (means, scales, bgr) != ([0], [1], False):
        raise NetkilnError("--mean, --scale and --bgr apply to images, and no input is one")
    return arrays


def parse_numbers(text: str, option: str) -> list[float]:
    try:
        fractions = [part.partition("/") for part in text.split(",")]
        return [float(top) / float(bottom if slash else 1) for top, slash, bottom in fractions]
    except (ValueError, ZeroDivisionError):
        raise NetkilnError(f"{option} takes numbers or fractions between commas, not {text!r}") from None
