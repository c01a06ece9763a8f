"""Draws docs/speed.svg from the one-thread tables of docs/performance.md."""

import re
from pathlib import Path

DOCS = Path(__file__).parent.parent / "docs"
LEFT, ROW, PIXELS_PER_X = 150, 20, 200


def leads(page: str) -> list[tuple[str, float]]:
    tables = re.findall(r"### (?:Classic networks|Edge models), 1 thread.*?\n\n(.*?)\n\n", page, re.DOTALL)
    return [(name, float(lead)) for name, lead in re.findall(r"^\| (\w+) \|.* ([\d.]+)x \|$", "\n".join(tables), re.M)]


def chart(rows: list[tuple[str, float]]) -> str:
    width, height = LEFT + round(PIXELS_PER_X * max(lead for _, lead in rows)) + 60, ROW * (len(rows) + 3)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}">',
        "<style>text { font: 13px sans-serif }</style>",
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="{LEFT}" y="{ROW}">Speed over the fastest other engine: float32, one thread</text>',
    ]
    for number, (name, lead) in enumerate(rows):
        y, length = ROW * (number + 2), round(PIXELS_PER_X * lead)
        parts += [
            f'<text x="{LEFT - 8}" y="{y + 5}" text-anchor="end">{name}</text>',
            f'<rect x="{LEFT}" y="{y - 7}" width="{length}" height="14" fill="#c8622d"/>',
            f'<text x="{LEFT + length + 6}" y="{y + 5}">{lead:.2f}x</text>',
        ]
    even = LEFT + PIXELS_PER_X
    parts += [
        f'<line x1="{even}" x2="{even}" y1="{ROW * 1.5}" y2="{height - ROW * 1.3}" stroke="black"/>',
        f'<text x="{even}" y="{height - 8}" text-anchor="middle">1x</text>',
    ]
    return "\n".join([*parts, "</svg>\n"])


if __name__ == "__main__":
    (DOCS / "speed.svg").write_text(chart(leads((DOCS / "performance.md").read_text())))
