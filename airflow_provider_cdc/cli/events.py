"""``airflow-cdc events``: log scans and cleanups, from the Extended Events sessions."""

from argparse import Namespace
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import Any, Generic, TypeVar

from airflow_provider_cdc.arguments import DEFAULT_SESSION
from airflow_provider_cdc.cli import output
from airflow_provider_cdc.cli.output import column
from airflow_provider_cdc.cli.source import hook_for, later_looks, say_nothing_found
from airflow_provider_cdc.exceptions import UnsupportedError
from airflow_provider_cdc.pipeline.cleanup_runs import runs_of
from airflow_provider_cdc.pipeline.server import Server
from airflow_provider_cdc.sqlserver import cleanup
from airflow_provider_cdc.sqlserver.client import Client
from airflow_provider_cdc.sqlserver.events import (
    CleanupEvent,
    Events,
    FilePosition,
    ScanEvent,
    cleanup_events,
    summarize_scans,
)
from airflow_provider_cdc.sqlserver.events.records import PHASES, Event
from airflow_provider_cdc.sqlserver.events.sessions import require_events
from airflow_provider_cdc.wording import counted

_E = TypeVar("_E", bound=Event)


@dataclass(frozen=True)
class Entry:
    time: datetime
    event: str
    message: str
    details: dict[str, Any]


@dataclass
class _Reader(Generic[_E]):
    """Gives each event once. A ring buffer can only be read whole, so the last reading is remembered."""

    read: Callable[..., Events[_E]]
    position: FilePosition | None = None
    seen: Counter[str] | None = None
    is_losing: bool = False

    def new(self) -> list[_E]:
        found = self.read(after=self.position)
        held = Counter(map(repr, found.records))
        is_losing = found.truncated or (found.overwritten and self.seen is not None and not held & self.seen)
        if is_losing and not self.is_losing:
            output.note("The event session has lost events, so some are missing here.")
        unseen, fresh = held - (self.seen or Counter()), []
        self.position, self.seen, self.is_losing = found.position, held, is_losing
        for event in found.records:
            if unseen[repr(event)] > 0:
                unseen[repr(event)] -= 1
                fresh.append(event)
        return fresh


def run(args: Namespace) -> bool:
    hook, session = hook_for(args), args.session_name or DEFAULT_SESSION
    with hook.connect() as client:
        require_events(Server(client).database)
        sources = [
            _scans(_Reader(partial(hook.get_scan_events, session))),
            _cleanups(_Reader(partial(cleanup_events, client, session)), client),
        ]
        earlier, missing = [], []
        for source in list(sources):
            try:
                earlier += next(source)
            except UnsupportedError as error:  # a DBA may have started only one of the sessions
                sources.remove(source)
                missing.append(error)
        if not sources:
            raise missing[-1]
        for each in missing:
            output.note(str(each))
        earlier = sorted(earlier, key=lambda entry: entry.time)[-args.limit :] if args.limit else []
        if not earlier:
            say_nothing_found(args, "The event sessions hold no events of this database.")
        header = _print(earlier, args, header=True)
        for _ in later_looks(args):
            entries = sorted((entry for source in sources for entry in next(source)), key=lambda entry: entry.time)
            header = _print(entries, args, header=header)
    return True


def _scans(reader: _Reader[ScanEvent]) -> Iterator[list[Entry]]:
    """At each step, the scans that have ended since the last."""
    waiting: list[ScanEvent] = []
    while True:
        waiting += reader.new()
        ends = [n for n, e in enumerate(waiting, 1) if e.phase_number == max(PHASES) and e.phase_state_name != 0]
        ended, waiting = waiting[: max(ends, default=0)], waiting[max(ends, default=0) :]
        yield [
            Entry(
                scan.ended,
                "capture",
                f"{counted(scan.transactions, 'transaction')}, {counted(scan.commands, 'command')}"
                f"{', a partial rollback' if scan.has_partial_rollback else ''}"
                f"{f', up to {scan.last_lsn}' if scan.last_lsn else ''}",
                _details(scan),
            )
            for scan in summarize_scans(ended)
        ]


def _cleanups(reader: _Reader[CleanupEvent], client: Client) -> Iterator[list[Entry]]:
    while True:
        if not (events := reader.new()):
            yield []
            continue
        server = Server(client)
        tables = {each.object_id: str(each.change_table) for each in server.bounds.instances.values()}
        tables |= dict.fromkeys((0, cleanup.mapping_table_id(client)), "cdc.lsn_time_mapping")
        yield [
            _cleanup(event, tables.get(event.change_table_id or 0, "a change table that is gone"))
            for each in runs_of(server, events)
            for event in each.events
        ]


def _cleanup(event: CleanupEvent, table: str) -> Entry:
    deleted = event.lsn_time_mapping_delete_count or event.change_table_delete_count or 0
    message = f"{counted(deleted, 'row')} deleted from {table}"
    if event.cleanup_error:
        message = f"FAILED with error {event.cleanup_error}; {message}"
    return Entry(event.timestamp, "cleanup", message, {"table": table} | _details(event))


def _details(record: object) -> dict[str, Any]:
    return {
        name: str(value) if value and name.endswith(("_lsn", "_mark")) else value
        for name, value in vars(record).items()
    }


def _print(entries: list[Entry], args: Namespace, *, header: bool) -> bool:
    """Gives whether the header is still to be printed."""
    if args.json:
        output.print_json({"time": entry.time, "event": entry.event} | entry.details for entry in entries)
    elif entries:
        columns = [column("Time (UTC)", output.TIME_WIDTH), column("Event", 7), column("Details")]
        output.print_table(columns, [(output.moment(e.time), e.event, e.message) for e in entries], header=header)
    return header and not entries
