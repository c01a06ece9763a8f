"""What llvm-mca makes of the inner loops of a model's NEON kernels, for when no Arm machine is at hand.

python benchmarks/inner_loops.py MODEL [TARGET [CPU]]
"""

import re
import subprocess
import sys
from collections.abc import Iterator
from typing import NamedTuple

import netkiln as nk
from netkiln.cli.printing import print_table
from netkiln.inspection import Inspection
from netkiln.schedules.groups import Group

MCA = "llvm-mca-19"
#: Vector multiply-adds that a Cortex-A76 or a Neoverse N1 starts in a cycle.
PEAK = 2
_ITERATIONS = 200
_MULTIPLY_ADD = re.compile(r"\s(fmla|fmls)\s")
_SPILL = re.compile(r"16-byte (Folded )?(Spill|Reload)|32-byte Folded")


class InnerLoop(NamedTuple):
    lines: list[str]

    @property
    def multiply_adds(self) -> int:
        return sum(bool(_MULTIPLY_ADD.search(line)) for line in self.lines)

    @property
    def spills(self) -> int:
        """Vector registers stored to the stack, or loaded back."""
        return sum(bool(_SPILL.search(line)) for line in self.lines)

    def share_of_peak(self, cpu: str = "neoverse-n1") -> float:
        command = [MCA, "-mtriple=aarch64", f"-mcpu={cpu}", f"-iterations={_ITERATIONS}"]
        report = subprocess.check_output(command, input="\n".join(self.lines), text=True)
        return self.multiply_adds * _ITERATIONS / PEAK / int(report.partition("Total Cycles:")[2].split()[0])


def inner_loops(assembly: str) -> Iterator[InnerLoop]:
    """The innermost loops that sum. Winograd's transforms, which pass their tiles through the stack, are not such."""
    blocks = re.split(r"^(?=\.LBB|// %bb)", assembly, flags=re.M)
    for header in blocks:
        if "Inner Loop Header" in header and (label := re.match(r"\.L(\w+):.*for_sums", header)):
            body = [block for block in blocks if block is header or f"Header={label[1]} " in block]
            if (loop := InnerLoop(re.findall(r"^\t[a-z].*", "".join(body), re.M))).multiply_adds:
                yield loop


def kind(group: Group) -> str:
    def of(spec, tiling):
        if tiling.winograd or spec.is_channelwise:
            return "Winograd" if tiling.winograd else "depthwise"
        return "1x1" if all(span.taps == 1 for span in spec.window) else "direct"

    return " > ".join(of(stage.spec, tiling) for stage, tiling in zip(group.stages, group.schedule.stages, strict=True))


def convolutions(found: Inspection) -> Iterator[tuple[Group, list[InnerLoop]]]:
    """Each distinct kernel that holds a convolution, with its inner loops."""
    groups = {group.kernel(found.plan.target): group for group in found.plan.groups}
    for group in groups.values():
        if any(stage.spec.anchor.kind == "conv" for stage in group.stages):
            yield group, list(inner_loops(found.assembly(group.name)))


def main(model: str, target: str = "arm64-linux", cpu: str = "neoverse-n1") -> None:
    rows = (
        [
            group.name[-40:],
            kind(group),
            " > ".join(f"{tiling.rows}x{tiling.columns}x{tiling.width}" for tiling in group.schedule.stages),
            loop.multiply_adds,
            len(loop.lines),
            loop.spills,
            f"{loop.share_of_peak(cpu):.0%}",
        ]
        for group, loops in convolutions(nk.inspect(model, target))
        for loop in loops
    )
    print_table(cpu, ["group", "kind", "tile", ">multiply-adds", ">instructions", ">spills", ">of peak"], rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
