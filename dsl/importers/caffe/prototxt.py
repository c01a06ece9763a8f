"""The .prototxt file: protobuf text, read with no schema so that a fork's fields can be named and refused."""

import re
from pathlib import Path
from typing import Any, TypeAlias

from google.protobuf import text_format

from netkiln.errors import ModelFileError

#: Each field has a list of values, since the text does not say which may repeat. Enumerations are strings.
Message: TypeAlias = dict[str, list[Any]]

_BRACKETS = {"{": "}", "<": ">"}
_MOST_NESTING = 20
#: What the fields that give a network its structure must hold.
_KINDS = {
    r"layers?|include|exclude|shape|input_shape|\w+_param": (dict, "a message"),
    r"name|bottom|top|input": (str, "a string"),
    r"dim|input_dim": (int, "an integer"),
}


def read_prototxt(path: Path) -> Message:
    try:
        tokens = text_format.Tokenizer(path.read_text("utf-8-sig", errors="replace").split("\n"))
        return _message(tokens, "", 0)
    except text_format.ParseError as error:
        raise ModelFileError(f"{path} is truncated, or is not a Caffe text: {str(error)[:200]}") from error


def _message(tokens: text_format.Tokenizer, end: str, depth: int) -> Message:
    if depth > _MOST_NESTING:
        raise text_format.ParseError("messages are nested too deeply")
    message: Message = {}
    while not tokens.TryConsume(end):
        field = tokens.ConsumeIdentifier()
        values = []
        tokens.TryConsume(":")
        if tokens.TryConsume("["):
            while not tokens.TryConsume("]"):
                values.append(_value(tokens, depth))
                tokens.TryConsume(",")
        else:
            values.append(_value(tokens, depth))
        for pattern, (kind, description) in _KINDS.items():
            if re.fullmatch(pattern, field) and not all(isinstance(value, kind) for value in values):
                raise text_format.ParseError(f"{field} must be {description}, not {values}")
        message.setdefault(field, []).extend(values)
        _ = tokens.TryConsume(",") or tokens.TryConsume(";")
    return message


def _value(tokens: text_format.Tokenizer, depth: int) -> Any:
    token = tokens.token
    if token in _BRACKETS:
        tokens.NextToken()
        return _message(tokens, _BRACKETS[token], depth + 1)
    if token.startswith(("'", '"')):
        return tokens.ConsumeString()
    if token in ("true", "false", "True", "False"):
        return tokens.ConsumeBool()
    if token[:1].isalpha():
        return tokens.ConsumeIdentifier()
    return tokens.ConsumeInteger() if token.lstrip("+-").isdecimal() else tokens.ConsumeFloat()
