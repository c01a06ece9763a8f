"""The .prototxt file: protobuf text, read with no schema so that a fork's fields can be named and refused."""

from pathlib import Path
from typing import Any, TypeAlias

from google.protobuf import text_format

from netkiln.errors import ModelFileError

#: Each field has a list of values, since the text does not say which may repeat. Enumerations are strings.
Message: TypeAlias = dict[str, list[Any]]

_BRACKETS = {"{": "}", "<": ">"}
_MOST_NESTING = 20


def read_prototxt(path: Path) -> Message:
    try:
        tokens = text_format.Tokenizer(path.read_text("utf-8-sig", errors="replace").split("\n"))
        return _message(tokens, "", 0)
    except text_format.ParseError as error:
        raise ModelFileError(f"{path} is truncated, or is not protobuf text: {str(error)[:200]}") from error


def _message(tokens: text_format.Tokenizer, end: str, depth: int) -> Message:
    if depth > _MOST_NESTING:
        raise tokens.ParseError("messages are nested too deeply")
    message: Message = {}
    while not tokens.TryConsume(end):
        values = message.setdefault(tokens.ConsumeIdentifier(), [])
        tokens.TryConsume(":")
        if tokens.TryConsume("["):
            while not tokens.TryConsume("]"):
                values.append(_value(tokens, depth))
                tokens.TryConsume(",")
        else:
            values.append(_value(tokens, depth))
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
