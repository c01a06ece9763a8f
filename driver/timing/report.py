"""A benchmark as one HTML page, with no scripts and nothing to fetch."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import jinja2

from netkiln import units
from netkiln.timing.results import Benchmark


@dataclass(frozen=True)
class _LogAxis:
    """Whole decades, laid out from pixel `start` to pixel `end`."""

    decades: range
    start: float
    end: float

    @classmethod
    def spanning(cls, values: Sequence[float], start: float, end: float) -> "_LogAxis":
        return cls(range(math.floor(math.log10(min(values))), math.floor(math.log10(max(values))) + 2), start, end)

    @property
    def ticks(self) -> list[float]:
        return [10.0**decade for decade in self.decades]

    def __call__(self, value: float) -> float:
        along = (math.log10(value) - self.decades[0]) / (len(self.decades) - 1)
        return round(self.start + along * (self.end - self.start), 1)


def html_report(result: Benchmark) -> str:
    """The comparison; and, from `nk.bench(..., layers=True)`, per-kernel bars, a roofline plot and the arena."""
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"ms": units.milliseconds, "units": units.count, "percent": "{:.1%}".format}
    return templates.get_template("report.html.j2").render(result=result, log_axis=_LogAxis.spanning)
