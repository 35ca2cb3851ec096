"""Events as typed records. Fields differ between builds: a missing one is None, an unknown one is in ``extra``."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, fields
from datetime import UTC, datetime
from typing import Any, ClassVar, Self
from xml.etree.ElementTree import Element

from airflow_provider_cdc.lsn import Lsn
from airflow_provider_cdc.sqlserver.scans import reported_lsn

PHASES = {
    1: "read configuration",
    2: "build hash table",
    3: "partial rollback",
    4: "EOR",
    5: "partial rollback and EOR",
    6: "schema version",
    7: "last scan",
}


def _time(text: str) -> datetime:
    moment = datetime.fromisoformat(text)
    return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)


_PARSERS: dict[object, Callable[[str], object]] = {int | None: int, Lsn | None: reported_lsn, datetime | None: _time}


@dataclass(frozen=True, kw_only=True)
class Event:
    name: ClassVar[str]

    timestamp: datetime  # UTC
    database_id: int | None = None
    extra: dict[str, str] = field(default_factory=dict)

    @classmethod
    def parse(cls, event: Element) -> Self:
        # The event's own field wins over an action of the same name.
        items = [*event.findall("action"), *event.findall("data")]
        extra = {item.attrib["name"]: item.findtext("value", "").strip() for item in items}
        known: dict[str, Any] = {}
        for wanted in fields(cls):
            if wanted.type in _PARSERS and wanted.name in extra:
                try:
                    known[wanted.name] = _PARSERS[wanted.type](extra[wanted.name])
                except ValueError:
                    continue
                del extra[wanted.name]
        return cls(timestamp=_time(event.attrib["timestamp"]), extra=extra, **known)


@dataclass(frozen=True, kw_only=True)
class CleanupEvent(Event):
    """Sent after each change table, then after the LSN mapping table, and every five minutes within a long one."""

    name = "cdc_cleanup_job_status"

    change_table_id: int | None = None
    retention: int | None = None
    threshold: int | None = None
    change_table_delete_count: int | None = None
    lsn_time_mapping_delete_count: int | None = None
    cleanup_error: int | None = None
    low_water_mark: Lsn | None = None


@dataclass(frozen=True, kw_only=True)
class ScanEvent(Event):
    """Sent as a phase of a log scan begins (``phase_state_name`` 0) and ends (1)."""

    name = "repl_logscan_session"

    session_id: int | None = None
    phase_number: int | None = None
    phase_state_name: int | None = None
    start_time: datetime | None = None
    max_trans: int | None = None
    tran_count: int | None = None
    command_count: int | None = None
    log_record_count: int | None = None
    schema_change_count: int | None = None
    start_lsn: Lsn | None = None
    end_lsn: Lsn | None = None
    last_commit_lsn: Lsn | None = None
    first_begin_cdc_lsn: Lsn | None = None
    last_commit_cdc_lsn: Lsn | None = None


@dataclass(frozen=True)
class ScanSummary:
    """One log scan. Its LSNs run from where its first tracked transaction began to where its last one committed."""

    database_id: int | None
    session_id: int | None
    started: datetime
    ended: datetime
    phases: tuple[str, ...]
    transactions: int
    commands: int
    log_records: int
    first_lsn: Lsn | None
    last_lsn: Lsn | None

    @property
    def has_partial_rollback(self) -> bool:
        return PHASES[3] in self.phases or PHASES[5] in self.phases

    @property
    def commands_per_second(self) -> float | None:
        """None for a scan too quick to time."""
        seconds = (self.ended - self.started).total_seconds()
        return self.commands / seconds if seconds else None


def summarize_scans(events: Iterable[ScanEvent]) -> list[ScanSummary]:
    """One summary for each scan, oldest first."""
    scans: list[list[ScanEvent]] = []
    newest: dict[int | None, list[ScanEvent]] = {}
    for event in events:
        scan = newest.get(event.database_id)
        # Idle scans share a session id, and a restart uses the ids again. So a step back in phase also starts a scan.
        if not scan or scan[-1].session_id != event.session_id or _phase(event) < _phase(scan[-1]):
            scans.append(scan := [])
            newest[event.database_id] = scan
        scan.append(event)
    return [_summary(scan) for scan in scans]


def _phase(event: ScanEvent) -> int:
    return event.phase_number or 0


def _summary(events: list[ScanEvent]) -> ScanSummary:
    # Each phase reads the same stretch of the log, so the counts do not add up across phases.
    return ScanSummary(
        database_id=events[0].database_id,
        session_id=events[0].session_id,
        started=min(events[0].start_time or events[0].timestamp, events[0].timestamp),
        ended=events[-1].timestamp,
        phases=tuple(PHASES[number] for number in sorted(PHASES.keys() & set(map(_phase, events)))),
        transactions=max(event.tran_count or 0 for event in events),
        commands=max(event.command_count or 0 for event in events),
        log_records=max(event.log_record_count or 0 for event in events),
        first_lsn=min(filter(None, (event.first_begin_cdc_lsn for event in events)), default=None),
        last_lsn=max(filter(None, (event.last_commit_cdc_lsn for event in events)), default=None),
    )
