"""Prints the tables of docs/performance.md, as Markdown. Run it on a quiet machine, with the `peers` extra.

    python benchmarks/tables.py --exports FOLDER --edge FOLDER [--part PART ...] [--model NAME ...]

export_models.py fills the first folder; suites.py lists the files of the second. With pnnx on the PATH, ncnn also
runs the ONNX files that have no .param beside them.
"""

import argparse
import statistics
import sys
import tempfile
from collections.abc import Iterable, Sequence
from functools import cache
from importlib.metadata import version
from pathlib import Path

from footprint import build_seconds, call_seconds, run_from_c
from suites import CLASSIC, EDGE, HELD_OUT

import netkiln as nk
from netkiln import engines
from netkiln.timing.results import Benchmark, Entrant
from netkiln.timing.roofline import cpu_name
from netkiln.units import count, milliseconds

PEERS = {
    "onnxruntime": "onnxruntime",
    "openvino": "openvino",
    "ncnn": "ncnn",
    "litert": "ai-edge-litert",
    "opencv": "opencv-python-headless",
}


def print_table(title: str, columns: Sequence[str], rows: Iterable[Sequence[str]], notes: Sequence[str] = ()) -> None:
    lines = [columns, ["---", *["---:"] * (len(columns) - 1)], *rows]
    print(f"### {title}\n", *(f"| {' | '.join(line)} |" for line in lines), "", sep="\n")
    print(*(f"- {note}\n" for note in notes), sep="", end="\n" if notes else "", flush=True)


def chosen(suite: Iterable[str]) -> list[str]:
    return [name for name in suite if name in (options.model or suite)]


def model_file(name: str) -> Path:
    return options.edge / EDGE[name].file if name in EDGE else options.exports / f"{name}.onnx"


@cache
def measured(name: str, threads: int) -> Benchmark:
    """One benchmark against every peer that has a file to read, or that pnnx can make one for."""
    print(f"timing {name}, threads: {threads}", file=sys.stderr)
    twins, shapes = (
        ([options.edge / twin for twin in EDGE[name].twins], EDGE[name].shapes) if name in EDGE else ([], {})
    )
    files = [model_file(name), *twins]
    peers = [peer for peer in PEERS if engines.file_for(engines.PEERS[peer], files)]
    peers += ["ncnn"] if files[0].suffix == ".onnx" else []
    return nk.bench(files[0], against=peers, threads=threads, seconds=options.seconds, shapes=shapes, twins=twins)


def cell(entrant: Entrant | None) -> str:
    return "" if entrant is None else milliseconds(entrant.median) if entrant.median else entrant.status


def speed(title: str, suite: Iterable[str], threads: int) -> None:
    results = {name: measured(name, threads) for name in chosen(suite)}
    entrants = {name: {entrant.name: entrant for entrant in result.entrants} for name, result in results.items()}
    columns = [column for column in ("default", *PEERS) if any(column in row for row in entrants.values())]
    ratios = {name: peer.ratio for name, result in results.items() if (peer := result.fastest_peer) and peer.ratio}
    rows = [
        [name, *(cell(row.get(column)) for column in columns), f"{ratios[name]:.2f}x" if name in ratios else ""]
        for name, row in entrants.items()
    ]
    if ratios:
        mean = f"**{statistics.geometric_mean(ratios.values()):.2f}x**"
        rows.append([f"**geometric mean of {len(ratios)}**", *[""] * len(columns), mean])
    notes = [f"{name}, {key}: {e.note}" for name, row in entrants.items() for key, e in row.items() if e.note]
    if rows:
        heading = f"{title}, {threads} thread{'s' * (threads > 1)}: median ms"
        print_table(heading, ["model", "netkiln", *columns[1:], "lead over the fastest"], rows, notes)


def classic() -> None:
    for threads in options.threads:
        speed("Classic networks", CLASSIC, threads)


def edge() -> None:
    speed("Edge models", EDGE, 1)


def held_out() -> None:
    speed("Held-out networks", HELD_OUT, 1)


def loading() -> None:
    rows = []
    for name in chosen([*CLASSIC, *EDGE] if options.edge else CLASSIC):
        ours, *peers = measured(name, 1).entrants
        quickest = min((peer for peer in peers if peer.median), key=lambda peer: peer.first_result)
        times = [milliseconds(ours.first_result), f"{milliseconds(quickest.first_result)} ({quickest.name})"]
        rows.append([name, *times, f"{ours.first_result / quickest.first_result:.2f}"])
    print_table("From loading to the first result: ms", ["model", "netkiln", "quickest peer", "ratio"], rows)


def memory() -> None:
    rows = []
    for name in chosen(CLASSIC):
        net = nk.read(model_file(name))
        with tempfile.TemporaryDirectory() as scratch:
            peak = run_from_c(nk.compile(net, out=scratch), runs=1)[1]
        found = nk.inspect(net)
        sizes = [peak, measured(name, 1)["ncnn"].peak_bytes, found.arena_bytes, found.live_bytes]
        cells = [count(size, "B") if size else "" for size in sizes]
        rows.append([name, *cells, f"{found.arena_bytes / found.live_bytes:.2f}"])
    notes = ["netkiln's peak is the whole process's. ncnn's is only the rise above a Python that has imported it."]
    columns = ["model", "peak of a C program", "ncnn's peak", "arena", "largest live set", "arena / live"]
    print_table("Memory", columns, rows, notes)


def calls() -> None:
    times = call_seconds()
    rows = ([f"`{call}`", f"{s * 1e6:.2f}", f"{(s - times['C']) * 1e6:.2f}"] for call, s in times.items())
    print_table("One call of a one-layer network: microseconds", ["call", "time", "over C"], rows)


def builds() -> None:
    rows = ([name, *(f"{seconds:.1f}" for seconds in build_seconds(model_file(name)))] for name in chosen(CLASSIC))
    print_table("`netkiln compile`: seconds", ["model", "empty cache", "kernels cached"], rows)


# Builds come first, since they leave every classic kernel in the cache.
PARTS = {part.__name__.replace("_", "-"): part for part in (builds, classic, edge, held_out, loading, memory, calls)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--exports", type=Path, metavar="FOLDER", help="the classic and held-out networks")
    parser.add_argument("--edge", type=Path, metavar="FOLDER", help="the edge models")
    parser.add_argument("--part", nargs="+", choices=PARTS, default=PARTS, help="all of them by default")
    parser.add_argument("--model", nargs="+", choices=[*CLASSIC, *EDGE, *HELD_OUT], metavar="NAME")
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2], help="for the classic networks")
    parser.add_argument("--seconds", type=float, default=0.7, help="of timing, for each engine on each model")
    options = parser.parse_args()
    if not options.edge and "edge" in options.part:
        parser.error("the edge part needs --edge")
    if not options.exports and set(options.part) - {"edge", "calls"}:
        parser.error("these parts need --exports")
    print(f"{cpu_name()}; {', '.join(f'{peer} {version(package)}' for peer, package in PEERS.items())}.\n")
    for name, part in PARTS.items():
        if name in options.part:
            part()
