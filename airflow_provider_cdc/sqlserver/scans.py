"""The log scans of the capture job, and their errors. The server keeps the last 32, until it restarts."""

from dataclasses import dataclass, fields
from datetime import datetime
from typing import Any

from airflow_provider_cdc.exceptions import ConfigurationError
from airflow_provider_cdc.lsn import Lsn
from airflow_provider_cdc.sqlserver.client import Client, Row
from airflow_provider_cdc.sqlserver.clock import Clock
from airflow_provider_cdc.sqlserver.errors import translate


@dataclass(frozen=True)
class LogScanSession:
    """A row of ``sys.dm_cdc_log_scan_sessions``, with times in UTC. Consecutive empty scans share one."""

    session_id: int
    start_time: datetime | None
    end_time: datetime | None  # None while it runs
    duration: int
    scan_phase: str
    error_count: int
    start_lsn: Lsn | None
    end_lsn: Lsn | None
    tran_count: int
    command_count: int
    log_record_count: int
    schema_change_count: int
    first_begin_cdc_lsn: Lsn | None
    last_commit_cdc_lsn: Lsn | None
    last_commit_cdc_time: datetime | None
    latency: int
    empty_scan_count: int

    @property
    def found_nothing(self) -> bool:
        """It read to the end of the log, and no tracked transaction was waiting."""
        return self.scan_phase == "Done" and not (self.error_count or self.tran_count or self.command_count)


@dataclass(frozen=True)
class ScanError:
    """A row of ``sys.dm_cdc_errors``, with its time in UTC."""

    session_id: int
    phase_number: int
    entry_time: datetime
    error_number: int
    error_severity: int
    error_message: str
    start_lsn: Lsn | None


def reported_lsn(text: str | None) -> Lsn | None:
    """Views and events write "none" as zeros or as empty text."""
    try:
        lsn = Lsn(text or "")
    except ConfigurationError:
        return None
    return lsn if int(lsn) else None


def sessions(client: Client, clock: Clock) -> list[LogScanSession]:
    """Oldest first, without the row of totals."""
    rows = client.rows(
        f"SELECT {_columns(LogScanSession)} FROM sys.dm_cdc_log_scan_sessions WHERE session_id > 0 ORDER BY session_id"
    )
    return [LogScanSession(**_typed(row, clock)) for row in rows]


def errors(client: Client, clock: Clock) -> list[ScanError]:
    """Oldest first."""
    rows = client.rows(f"SELECT {_columns(ScanError)} FROM sys.dm_cdc_errors ORDER BY session_id, entry_time")
    for row in rows:  # some messages quote row values
        row["error_message"] = str(translate(row["error_number"], "", row["error_message"]))
    return [ScanError(**_typed(row, clock)) for row in rows]


def _columns(record: Any) -> str:
    return ", ".join(field.name for field in fields(record))


def _typed(row: Row, clock: Clock) -> Row:
    lsns = {name: reported_lsn(value) for name, value in row.items() if name.endswith("_lsn")}
    return row | lsns | {name: clock.utc(value) for name, value in row.items() if isinstance(value, datetime)}
