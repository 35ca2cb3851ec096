"""Everything that is printed passes through here, so that no control character reaches the terminal."""

import json
import shutil
import sys
from collections.abc import Iterable, Sequence
from datetime import datetime

import msgspec
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

_STYLES = {
    **dict.fromkeys(("ok", "insert"), "green"),
    **dict.fromkeys(("unknown", "warning", "update"), "yellow"),
    **dict.fromkeys(("failed", "delete"), "red"),
}
TIME_WIDTH = 19


def width() -> int:
    """In a pipe nothing is wrapped, so that grep sees whole rows."""
    return shutil.get_terminal_size(fallback=(1_000_000, 24)).columns


def column(header: str, width: int | None = None, *, number: bool = False, whole: bool = False) -> Column:
    """Text wraps and is never cut. Whole, number and fixed-width columns leave the wrapping to the others."""
    no_wrap = whole or number or width is not None
    return Column(header, width=width, justify="right" if number else "left", no_wrap=no_wrap, overflow="fold")


def print_table(columns: Sequence[Column], rows: Iterable[Sequence[str]], *, header: bool = True) -> None:
    table = Table(*columns, box=None, pad_edge=False, show_header=header)
    for row in rows:
        table.add_row(*(Text(_printable(cell), _STYLES.get(cell, "")) for cell in row))
    console = Console(width=width(), height=24)
    with console.capture() as captured:
        console.print(table)
    _write(line.rstrip() for line in captured.get().splitlines())


def print_text(text: str) -> None:
    _write([_printable(text)])


def print_json(records: Iterable[object]) -> None:
    """A line each. Decimals are strings and binary values base64, as in exported files. All else is ASCII escapes."""
    _write(json.dumps(msgspec.to_builtins(record)) for record in records)


def note(message: str) -> None:
    print(*map(_printable, message.split("\n")), sep="\n", file=sys.stderr)


def moment(time: datetime | None) -> str:
    return time.replace(tzinfo=None).isoformat(" ", "seconds") if time else ""


def _printable(text: str) -> str:
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def _write(lines: Iterable[str]) -> None:
    encoding = sys.stdout.encoding
    for line in lines:
        print(line.encode(encoding, "backslashreplace").decode(encoding))
    sys.stdout.flush()
