"""The command line's arguments."""

import json
import re
from argparse import ArgumentParser, ArgumentTypeError, BooleanOptionalAction, Namespace
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

from airflow_provider_cdc import __version__

_MOST = 1000  # each change's LSN is a parameter of one statement
_UNITS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}


def parse(argv: Sequence[str] | None) -> Namespace:
    parser = ArgumentParser(
        prog="airflow-cdc",
        description="Look at SQL Server's Change Data Capture, and at the feeds that read it.",
        epilog="Exit codes: 0 healthy, 1 unhealthy, 2 misuse.",
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str) -> ArgumentParser:
        return commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")

    doctor = command("doctor", "check a connection, its grants and CDC, and say how to mend them")
    doctor.add_argument("--feed", action="append", default=[], help="also check this feed; may be repeated")
    _add_connection(doctor)

    status = command("status", "show a feed's watermarks, and its consumers' backlog")
    status.add_argument("feed", metavar="FEED", help="a folder, or a URL such as s3://aws@lake/cdc/shop")
    status.add_argument(
        "--max-age", type=_duration, metavar="TIME", help="exit 1 if a watermark is older, such as 90s, 30m, 2h or 1d"
    )

    changes = command("changes", "show a table's newest changes")
    _add_connection(changes)
    changes.add_argument("table", metavar="TABLE", help="such as dbo.Orders, or a capture instance")
    changes.add_argument("--columns", metavar="A,B", help="read only these columns and the key")
    _add_following(changes, "changes", default=False)

    events = command("events", "show capture and cleanup events, live (SQL Server 2022 and later)")
    _add_connection(events)
    events.add_argument("--session-name", metavar="NAME", help="as given to CdcEventSessionOperator")
    _add_following(events, "events", default=True)

    for each in (doctor, status, changes, events):
        each.add_argument("--json", action="store_true", help="print JSON in place of a table")
    command("demo", "run the example DAGs against a simulated server")
    return parser.parse_args(argv)


def _add_connection(parser: ArgumentParser) -> None:
    parser.add_argument("conn_id", metavar="CONN_ID", help="an Airflow connection of type mssql or odbc")
    group = parser.add_argument_group("connection options, as for the operators")
    group.add_argument("--database", metavar="NAME", help="in place of the connection's")
    group.add_argument("--driver", help="mssql-python, pymssql or pyodbc")
    group.add_argument("--hook-params", type=_mapping, metavar="JSON", help="""such as '{"login_timeout": 5}'""")


def _add_following(parser: ArgumentParser, what: str, *, default: bool) -> None:
    parser.add_argument(
        "-n", "--limit", type=_limit, default=20, metavar="N", help=f"how many earlier {what} to show (default: 20)"
    )
    parser.add_argument(
        "-f",
        "--follow",
        action=BooleanOptionalAction,
        default=default,
        help=f"keep printing new {what} until Ctrl-C (default: {'yes' if default else 'no'})",
    )
    parser.add_argument(
        "--interval", type=_duration, default="5s", metavar="TIME", help="between two looks (default: 5s)"
    )


def _limit(text: str) -> int:
    if not re.fullmatch(r"\d{1,9}", text.strip()) or int(text) > _MOST:
        raise ArgumentTypeError(f"give a whole number from 0 to {_MOST}, not {text!r}")
    return int(text)


def _duration(text: str) -> timedelta:
    match = re.fullmatch(r"(\d{1,5}(?:\.\d+)?|\d{1,9}(?=s?$)) *([smhd]?)", text.strip().lower())
    if not match or not float(match[1]):
        raise ArgumentTypeError(f"give a time above zero, such as 90s, 30m, 2h or 1d, not {text!r}")
    return timedelta(seconds=float(match[1]) * _UNITS[match[2]])


def _mapping(text: str) -> dict[str, Any]:
    # The text is not quoted back, since it can hold a secret.
    try:
        return {**json.loads(text)}
    except (ValueError, TypeError):
        raise ArgumentTypeError("""give a JSON object, such as '{"login_timeout": 5}'""") from None
