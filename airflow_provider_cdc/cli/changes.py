"""``airflow-cdc changes``: a table's newest changes."""

from argparse import Namespace
from datetime import date, time
from decimal import Decimal

from airflow_provider_cdc.cli import output
from airflow_provider_cdc.cli.output import column
from airflow_provider_cdc.cli.source import hook_for, later_looks, say_nothing_found
from airflow_provider_cdc.cli.tail import Change, Tail
from airflow_provider_cdc.columns import Layout
from airflow_provider_cdc.tables import Table

_LONGEST_VALUE = 60
_ROOM_FOR_LSN = 120


def run(args: Namespace) -> bool:
    with hook_for(args).connect() as client:
        tail = Tail(client, Table(args.table, columns=args.columns))
        header = True

        def show(changes: list[Change]) -> None:
            nonlocal header
            if args.json:
                output.print_json(changes)
            else:
                _print(changes, tail, header=header)
            header = False

        if newest := tail.newest(args.limit):
            show(newest)
        else:
            say_nothing_found(args, f"The server holds no changes of {tail.table.table.name}.")
        for _ in later_looks(args):
            for changes in tail.added():
                show(changes)
    return True


def _print(changes: list[Change], tail: Tail, *, header: bool) -> None:
    is_utc, layout = tail.timeline.zone is not None, tail.table.layout
    columns = [
        column("LSN", 22),
        column("Committed (UTC)" if is_utc else "Committed (server)", output.TIME_WIDTH),
        column("Op", 6),
        column("Key and changed columns" if layout.key else "Columns"),
    ]
    rows = [
        (c.lsn, output.moment(c.commit_time if is_utc else c.server_time), c.operation, _describe(c, layout))
        for c in changes
    ]
    first = 0 if output.width() >= _ROOM_FOR_LSN else 1
    output.print_table(columns[first:], [each[first:] for each in rows], header=header)


def _describe(change: Change, layout: Layout) -> str:
    """The key first. Of an update's other columns, only those that changed, unless nothing else tells its row."""
    values, before = change.row, change.before or {}
    own = {each.name for each in layout.columns}
    shown = before if change.operation == "update" and layout.key else values
    parts = []
    for name in dict.fromkeys([*layout.key_fields, *shown]):
        if name in own or values[name] or before.get(name):  # a time's offset and nanoseconds are mostly zero
            old = f"{_literal(before[name])} -> " if name in before else ""
            parts.append(f"{name}={old}{_literal(values[name])}")
    return ", ".join(parts)


def _literal(value: object) -> str:
    match value:
        case None:
            return "NULL"
        case bool():
            return str(int(value))
        case str():
            return f"{value[:_LONGEST_VALUE]!r}{'...' if value[_LONGEST_VALUE:] else ''}"
        case bytes():
            return f"0x{value[: _LONGEST_VALUE // 2].hex().upper()}{'...' if value[_LONGEST_VALUE // 2 :] else ''}"
        case Decimal():
            return f"{value:f}"
        case date() | time():
            return value.isoformat()
    return str(value)
