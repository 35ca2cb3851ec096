"""Read events from a ring buffer or from event files, and notice what either has lost."""

import re
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Generic, NamedTuple, TypeVar
from xml.etree import ElementTree

from airflow_provider_cdc.exceptions import ServerError, UnsupportedError
from airflow_provider_cdc.sqlserver.client import Client, Row
from airflow_provider_cdc.sqlserver.events.records import CleanupEvent, Event, ScanEvent
from airflow_provider_cdc.sqlserver.events.sessions import CLEANUP, SCANS, collected_events

_E = TypeVar("_E", bound=Event)
_FILE_GONE = (25717, 25718, 25722)
_DEFAULT_LATENCY = timedelta(seconds=30)


class FilePosition(NamedTuple):
    file_name: str
    file_offset: int


@dataclass(frozen=True)
class Events(Generic[_E]):
    """What a session holds of one event, for all of the server's databases, oldest first."""

    records: list[_E]
    started: datetime  # when the session did, in the server's local time
    dispatch_latency: timedelta  # how long an event can take to arrive
    truncated: bool = False  # the server left events out of its answer, perhaps the newest
    overwritten: bool = False  # older events have made way, or may have
    position: FilePosition | None = None  # pass it as ``after`` to read on; event files only


def cleanup_events(client: Client, session_name: str, after: FilePosition | None = None) -> Events[CleanupEvent]:
    return _read(client, CLEANUP.session(session_name), CleanupEvent, after)


def scan_events(client: Client, session_name: str, after: FilePosition | None = None) -> Events[ScanEvent]:
    """From the named session if it collects them itself, as a DBA's own may; else from its ``_scans`` twin."""
    session = CLEANUP.session(session_name)
    if ScanEvent.name not in collected_events(client, session):
        session = SCANS.session(session_name)
    return _read(client, session, ScanEvent, after)


def _read(client: Client, session: str, record: type[_E], after: FilePosition | None) -> Events[_E]:
    rows = client.rows(
        "SELECT t.target_name, t.target_data, s.create_time, "
        "(SELECT max_dispatch_latency FROM sys.server_event_sessions WHERE name = @name) AS max_dispatch_latency "
        "FROM sys.dm_xe_sessions AS s JOIN sys.dm_xe_session_targets AS t ON t.event_session_address = s.address "
        "WHERE s.name = @name AND t.target_name IN (N'event_file', N'ring_buffer') ORDER BY t.target_name",
        name=session,
    )
    if not rows or record.name not in collected_events(client, session):
        raise UnsupportedError(
            f"No running event session {session} collects {record.name} in a ring buffer or in event files. "
            "Run CdcEventSessionOperator first, or check session_name."
        )
    row = rows[0]
    target = ElementTree.fromstring(row["target_data"] or "<empty/>")
    started, latency = row["create_time"], timedelta(milliseconds=row["max_dispatch_latency"]) or _DEFAULT_LATENCY
    if row["target_name"] == "ring_buffer":
        kept = target.findall("event")
        truncated = target.get("truncated", "0") != "0"
        overwritten = int(target.get("totalEventsProcessed", 0)) > int(target.get("eventCount", len(kept)))
        records = [record.parse(event) for event in kept if event.get("name") == record.name]
        return Events(_in_order(records), started, latency, truncated, overwritten)
    path = re.sub(r"(?i)_0_\d+\.xel$", "", next(target.iter("File")).attrib["name"])
    rows, overwritten = _file_rows(client, session, path, record.name, after)
    records = [record.parse(ElementTree.fromstring(row["event_data"])) for row in rows if row["event_data"]]
    position = FilePosition(rows[-1]["file_name"], rows[-1]["file_offset"]) if rows else after
    return Events(_in_order(records), started, latency, False, overwritten, position)


def _file_rows(
    client: Client, session: str, path: str, event: str, after: FilePosition | None
) -> tuple[list[Row], bool]:
    file_name, offset = after or (None, None)
    try:
        rows = client.rows(
            "SELECT file_name, file_offset, CASE WHEN object_name = @event THEN event_data END AS event_data "
            "FROM sys.fn_xe_file_target_read_file(@path, NULL, @file_name, CAST(@offset AS bigint))",
            event=event,
            # Blob storage takes a prefix, and no wildcard.
            path=f"{path}_0_" if path.lower().startswith("https:") else f"{path}_0_*.xel",
            file_name=file_name,
            offset=offset,
        )
    except ServerError as error:
        if after is None or error.number not in _FILE_GONE:
            raise
        return _file_rows(client, session, path, event, None)[0], True
    rows.sort(key=lambda row: (row["file_name"], row["file_offset"]))
    return rows, after is None and 0 < _rollover_files(client, session) <= len({row["file_name"] for row in rows})


def _rollover_files(client: Client, session: str) -> int:
    rows = client.rows(
        "SELECT CAST(f.value AS int) AS files FROM sys.server_event_sessions AS s "
        "JOIN sys.server_event_session_fields AS f ON f.event_session_id = s.event_session_id "
        "WHERE s.name = @name AND f.name = N'max_rollover_files'",
        name=session,
    )
    return int(rows[0]["files"]) if rows else 5  # the server's default


def _in_order(records: list[_E]) -> list[_E]:
    return sorted(records, key=lambda event: event.timestamp)
