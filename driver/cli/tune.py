"""`netkiln tune`."""

import re
import sys
from typing import Annotated

from typer import Exit, Option

from netkiln import units
from netkiln.cli import options
from netkiln.cli.printing import print_table
from netkiln.errors import NetkilnError

_SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600}


def tune(
    model: options.Model,
    budget: Annotated[str, Option(metavar="TIME", help="How long to take in all, such as 90s, 10m or 1h.")] = "60s",
    out: options.Out = None,
    threads: options.Threads = 1,
    target: options.Target = "host",
    on: options.On = None,
    shapes: options.Shapes = None,
    outputs: options.Outputs = None,
    inputs: options.Inputs = None,
    mean: options.Mean = "0",
    scale: options.Scale = "1",
    bgr: options.Bgr = False,
) -> None:
    """Searches this machine for faster schedules, then builds."""
    if not (duration := re.fullmatch(r"([0-9]+(?:\.[0-9]+)?)([smh]?)", budget)):
        raise NetkilnError(f"--budget takes a time such as 90s, 10m or 1h, not {budget!r}")
    from rich.console import Console

    from netkiln.tuning import search

    try:
        with Console(stderr=True).status("") as status:
            result = search.tune(
                model,
                float(duration[1]) * _SECONDS[duration[2]],
                out,
                threads=threads,
                target=target,
                on=on,
                shapes=options.parse_shapes(shapes),
                outputs=outputs,
                inputs=lambda ports: options.read_inputs(inputs, ports, mean, scale, bgr),
                on_progress=status.update,
            )
    except KeyboardInterrupt:
        print("netkiln: stopped; the measurements are kept, and the same command carries on", file=sys.stderr)
        raise Exit(130) from None
    if result.changed:
        rows = ([name, f"{1 / ratio:.2f}x"] for name, ratio in result.changed.items())
        print_table("Faster schedules", ["group", ">speed"], rows)
    print(f"{result.tried} candidates tried, {result.remembered} remembered, {result.rejected} rejected")
    before, after = units.milliseconds(result.default_seconds), units.milliseconds(result.tuned_seconds)
    if result.changed:
        print(f"{before} ms by default, {after} ms tuned")
    elif result.tried or result.remembered:
        print(f"Nothing beat the default's {before} ms")
    else:
        print(f"The default takes {before} ms. No other schedule was tried; a longer --budget may leave time for some")
    print(f"Built {result.folder}; to build it again, give --schedule {result.folder / 'schedule.json'}")
