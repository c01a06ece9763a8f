"""The .param file: a text that lists the layers, their blobs and their numbered parameters."""

import re
from collections import deque
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

from netkiln.dsl.importers.checks import blamed, require

Number: TypeAlias = int | float
Parameter: TypeAlias = Number | str | list[Number]

_MAGIC = "7767517"
_TOKEN = re.compile(r'-?\d+="[^"\n]*"|\S+')
_ASSIGNMENT = re.compile(r"(-?\d+)=(.*)")
#: An id at or below this one marks an array that starts with its length.
_COUNTED_ARRAY = -23300
#: Shape hints and a mask of run-time options, neither of which changes a result.
_HINTS = (30, 31)


@dataclass(frozen=True)
class Record:
    """One layer, as written."""

    type: str
    name: str
    inputs: list[str]
    outputs: list[str]
    parameters: dict[int, Parameter]


def read_param(path: Path) -> list[Record]:
    tokens = deque(_TOKEN.findall(path.read_text("utf-8-sig", errors="replace")))
    with blamed(str(path)):
        require(tokens and tokens.popleft() == _MAGIC, f"it is not an ncnn .param text, which starts with {_MAGIC}")
        count, _ = map(_count, _take(tokens, 2))
        records = []
        while tokens:
            records.append(_record(tokens))
        cause = ", so it is truncated" if len(records) < count else ""
        require(len(records) == count, f"it declares {count} layers but holds {len(records)}{cause}")
    return records


def _record(tokens: deque[str]) -> Record:
    kind, name, input_count, output_count = _take(tokens, 4)
    with blamed(f"{kind} {name!r}"):
        inputs, outputs = _take(tokens, _count(input_count)), _take(tokens, _count(output_count))
        parameters = {}
        while tokens and (assignment := _ASSIGNMENT.fullmatch(tokens[0])):
            with blamed(f"parameter {tokens.popleft()!r}"):
                key, value = _parameter(int(assignment[1]), assignment[2])
            if key not in _HINTS:
                parameters[key] = value
    return Record(kind, name, inputs, outputs, parameters)


def _take(tokens: deque[str], count: int) -> list[str]:
    require(count <= len(tokens), "the text ends early, so it is truncated")
    return [tokens.popleft() for _ in range(count)]


def _count(token: str) -> int:
    require(token.isdecimal(), f"{token!r} stands where a count belongs")
    return int(token)


def _parameter(key: int, text: str) -> tuple[int, Parameter]:
    if text.startswith('"') or text[:1].isalpha():
        return key, text.strip('"')
    numbers = [float(item) if set(item) & set(".eE") else int(item) for item in text.removesuffix(",").split(",")]
    if key <= _COUNTED_ARRAY:
        require(numbers[0] == len(numbers) - 1, f"it declares {numbers[0]} items but holds {len(numbers) - 1}")
        return _COUNTED_ARRAY - key, numbers[1:]
    return key, numbers if "," in text else numbers[0]
