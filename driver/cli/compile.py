"""`netkiln compile`."""

from typing import Annotated, Literal

from typer import Option

from netkiln.cli import options
from netkiln.cli.inspect import build_summary


def compile(
    model: options.Model,
    target: options.Target = "host",
    out: options.Out = None,
    shapes: options.Shapes = None,
    outputs: options.Outputs = None,
    schedule: options.Schedule = "default",
    memory: Annotated[Literal["pool", "keep"], Option(help="keep leaves every layer's output readable.")] = "pool",
) -> None:
    """Builds a shared and a static library, with a C header."""
    from netkiln import compiler
    from netkiln.subject import open_subject
    from netkiln.targets.manifest import read_manifest

    net = open_subject(model, options.parse_shapes(shapes), outputs).network
    folder = compiler.compile(net, target, out, schedule=schedule, memory=memory)
    built = read_manifest(folder)
    print(f"Built {folder} for {built.target}: include {built.prefix}.h and link with -l{built.prefix}")
    print(build_summary(built))
