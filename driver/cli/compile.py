"""`netkiln compile`."""

from typing import Annotated, Literal

from typer import Option

from netkiln import units
from netkiln.cli import options
from netkiln.cli.inspect import build_summary
from netkiln.errors import NetkilnError


def compile(
    model: options.Model,
    target: options.Target = "host",
    out: options.Out = None,
    shapes: options.Shapes = None,
    outputs: options.Outputs = None,
    schedule: options.Schedule = "default",
    memory: Annotated[
        Literal["pool", "keep", "train"], Option(help="keep leaves every layer's output readable; train also learns.")
    ] = "pool",
    loss: Annotated[Literal["cross_entropy", "mse"] | None, Option(help="What --memory train reduces.")] = None,
    trainable: Annotated[list[str] | None, Option(metavar="LAYER", help="Trains only these; repeat it.")] = None,
    precision: Annotated[Literal["float32", "float16"], Option(help="How weights and maps are stored.")] = "float32",
    max_batch: Annotated[int | None, Option(min=1, metavar="N", help="Lets one call run any batch up to N.")] = None,
    pixels: Annotated[
        str | None, Option(metavar="ORDER", help="Takes the image as uint8 pixels: rgb, bgr, rgba, bgra, argb or grey.")
    ] = None,
    mean: options.Mean = "0",
    scale: options.Scale = "1",
    bgr: options.Bgr = False,
) -> None:
    """Builds a shared and a static library, with a C header. Repeat an input's --shape for several sizes."""
    from netkiln import compiler
    from netkiln.dsl.pixels import with_pixels
    from netkiln.schedules.blueprint import fixed_batch
    from netkiln.subject import open_subject
    from netkiln.targets.manifest import read_manifest

    means, scales = options.parse_numbers(mean, "--mean"), options.parse_numbers(scale, "--scale")
    if not pixels and (means, scales, bgr) != ([0], [1], False):
        raise NetkilnError("--mean, --scale and --bgr apply only with --pixels")
    networks = []
    for size in options.parse_sizes(shapes):
        subject = open_subject(model, size, outputs)
        if max_batch and subject.file and fixed_batch(subject.network) > 1:
            subject = open_subject(model, {port.name: (1, *port.shape[1:]) for port in subject.inputs}, outputs)
        net = subject.network
        networks.append(with_pixels(net, pixels.lower(), mean=means, scale=scales, bgr=bgr) if pixels else net)
    folder = compiler.compile(
        networks,
        target,
        out,
        schedule=schedule,
        memory=memory,
        max_batch=max_batch,
        precision=precision,
        loss=loss,
        trainable=trainable,
    )
    built = read_manifest(folder)
    use = f"include {built.prefix}.h and link with -l{built.prefix}"
    print(f"Built {folder} for {built.target}: {f'import {built.prefix}.mjs' if built.target == 'wasm' else use}")
    for entry in built.entries if len(networks) > 1 else ():
        print(f"{built.prefix}_{entry.name} takes {', '.join(units.shape(port.shape) for port in entry.inputs)}")
    print(build_summary(built))
