"""Writes the operator tables from the importers: `python docs/list_operators.py`."""

import inspect
from importlib import import_module
from pathlib import Path

from netkiln.dsl.importers import FORMATS

#: Each format's title, and what its table calls attributes.
HEADINGS = {
    "onnx": ("ONNX", "Attributes"),
    "ncnn": ("ncnn", "Parameter ids (per axis: outermost first)"),
    "caffe": ("Caffe", "Fields of its `*_param`"),
    "tflite": ("TFLite", "Options"),
}


def page(package: str) -> str:
    operators = import_module(f"netkiln.dsl.importers.{package}").OPERATORS
    title, attributes = HEADINGS[package]
    lines = [
        f"# {title} operators",
        "",
        f"netkiln reads these {len(operators)} operators. It refuses any other, and any attribute that is not listed",
        "and could change a result; [importing.md](importing.md) tells what to do then.",
        "`python docs/list_operators.py` writes this page from the code.",
        "",
        f"| Operator | {attributes} | Notes |",
        "|---|---|---|",
    ]
    for name in sorted(operators, key=str.lower):
        notes = " ".join((inspect.getdoc(operators[name]) or "").split()).replace("|", r"\|")
        lines.append(f"| `{name}` | {', '.join(operators.describe(name))} | {notes} |")
    return "\n".join(lines) + "\n"


def pages() -> dict[Path, str]:
    return {Path(__file__).with_name(f"operators-{package}.md"): page(package) for package in FORMATS.values()}


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")
