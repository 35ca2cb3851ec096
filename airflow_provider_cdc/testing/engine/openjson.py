"""OPENJSON ... WITH over an array of rows, which is how a client loads many rows with one parameter."""

import json
import re
from typing import Any

from airflow_provider_cdc.testing.contract import Column, SqlError
from airflow_provider_cdc.testing.engine import types as t
from airflow_provider_cdc.testing.engine import values
from airflow_provider_cdc.testing.engine.lexer import Tokens, unsupported

_STEP = re.compile(r'\[(\d+)\]|\.(\w+)|\."([^"]*)"')


def open_json(text: str | None, call: Tokens, collation: str) -> tuple[list[Column], list[list[Any]]]:
    """``call`` starts at the function's name."""
    call.next()
    call.group()
    if not call.accept("WITH"):
        raise unsupported("OPENJSON without WITH")
    columns, paths = zip(*call.enclosed(lambda: _column(call, collation)), strict=True)
    try:
        document = json.loads(text or "[]", parse_float=str, parse_int=str)
    except ValueError:
        raise SqlError(13609, "JSON text is not properly formatted.") from None
    return list(columns), [
        [values.convert(_scalar(row, path), t.TEXT, column.type) for column, path in zip(columns, paths, strict=True)]
        for row in (document if isinstance(document, list) else [document])
    ]


def _column(tokens: Tokens, collation: str) -> tuple[Column, list[int | str]]:
    column = Column(tokens.identifier(), t.read_type(tokens, collation))
    if tokens.peek().kind != "string":
        return column, [column.name]
    return column, [
        int(index) if index else word or quoted for index, word, quoted in _STEP.findall(tokens.next().value)
    ]


def _scalar(item: Any, path: list[int | str]) -> str | None:
    for step in path:
        if isinstance(step, int):
            item = item[step] if isinstance(item, list) and step < len(item) else None
        else:
            item = item.get(step) if isinstance(item, dict) else None
    return json.dumps(item) if isinstance(item, bool) else item if isinstance(item, str) else None
