"""The `netkiln` command. Each command imports the compiler only when it runs, which keeps `--help` quick."""

import signal
import sys
from typing import Annotated

import typer

from netkiln.cli import bench, compile, inspect, quantize, run, targets, tune, verify
from netkiln.errors import NetkilnError

app = typer.Typer(
    help="Compiles neural networks ahead of time into one small native library.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for command in (
    compile.compile,
    run.run,
    bench.bench,
    tune.tune,
    verify.verify,
    quantize.quantize,
    inspect.inspect,
    targets.targets,
    targets.cache,
):
    app.command()(command)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        print(f"netkiln {version('netkiln')}, with Halide {version('halide')}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Prints the version.")] = False,
) -> None:
    pass


def main(arguments: list[str] | None = None) -> None:
    if arguments is None:  # it is the whole process, which then clears up after `kill` as it does after Ctrl-C
        signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        app(arguments, prog_name="netkiln")
    except (NetkilnError, OSError) as error:
        print(f"netkiln: {error}", file=sys.stderr)
        sys.exit(1)
