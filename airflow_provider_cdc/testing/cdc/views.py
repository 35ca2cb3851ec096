"""The metadata tables of schema cdc, and the two dynamic management views."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from airflow_provider_cdc.testing.cdc.capture import Scan
from airflow_provider_cdc.testing.cdc.instances import Instance
from airflow_provider_cdc.testing.engine.log import lsn_text
from airflow_provider_cdc.testing.engine.registry import SYSTEM, Registry, Rows
from airflow_provider_cdc.testing.engine.session import Session
from airflow_provider_cdc.testing.engine.storage import Database

METADATA = Registry()  # each enabled database gets its own copy of these
_STATE = "VIEW DATABASE PERFORMANCE STATE"


def _instances(database: Database) -> list[Instance]:
    return database.cdc.instances if database.cdc else []


@METADATA.view(
    "cdc.change_tables",
    """object_id int, version int, source_object_id int, capture_instance sysname, start_lsn binary(10),
    end_lsn binary(10), supports_net_changes bit, has_drop_pending bit, role_name sysname, index_name sysname,
    filegroup_name sysname, create_date datetime, partition_switch bit""",
    "SELECT",
)
def _change_tables(_: Session, database: Database) -> Rows:
    for i in _instances(database):
        names = i.role_name, i.index_name, i.filegroup_name
        bounds = i.start_lsn, None, i.supports_net_changes, None
        yield i.table.id, 0, i.source.id, i.name, *bounds, *names, i.table.created, True


@METADATA.view(
    "cdc.captured_columns",
    "object_id int, column_name sysname, column_id int, column_type sysname, column_ordinal int, is_computed bit",
    "SELECT",
    stable=True,
)
def _captured_columns(_: Session, database: Database) -> Rows:
    for instance in _instances(database):
        for ordinal, column in enumerate(instance.captured, 1):
            yield instance.table.id, column.name, column.id, column.type.name, ordinal, bool(column.computed)


@METADATA.view(
    "cdc.index_columns", "object_id int, column_name sysname, index_ordinal tinyint, column_id int", "SELECT"
)
def _index_columns(_: Session, database: Database) -> Rows:
    return [(i.table.id, key.name, n, key.id) for i in _instances(database) for n, key in enumerate(i.keys, 1)]


@METADATA.view(
    "cdc.ddl_history",
    """source_object_id int, object_id int, required_column_update bit, ddl_command nvarchar(max), ddl_lsn binary(10),
    ddl_time datetime""",
    "SELECT",
)
def _ddl_history(_: Session, database: Database) -> Rows:
    return [(i.source.id, i.table.id, *entry) for i in _instances(database) for entry in i.ddl_history]


def _with_aggregate(scans: list[Scan]) -> Iterator[Scan]:
    if scans:
        latest = next((scan for scan in reversed(scans) if scan.transactions), scans[-1])
        counts = ("transactions", "commands", "log_records", "schema_changes", "empty_scans")
        totals: dict[str, Any] = {name: sum(getattr(scan, name) for scan in scans) for name in counts}
        yield replace(latest, id=0, **totals)
    yield from scans


@SYSTEM.view(
    "sys.dm_cdc_log_scan_sessions",
    """session_id int, start_time datetime, end_time datetime, duration int, scan_phase nvarchar(200), error_count int,
    start_lsn nvarchar(23), current_lsn nvarchar(23), end_lsn nvarchar(23), tran_count bigint,
    last_commit_lsn nvarchar(23), last_commit_time datetime, log_record_count bigint, schema_change_count int,
    command_count bigint, first_begin_cdc_lsn nvarchar(23), last_commit_cdc_lsn nvarchar(23),
    last_commit_cdc_time datetime, latency int, empty_scan_count int, failed_sessions_count int""",
    _STATE,
)
def _scan_sessions(_: Session, database: Database) -> Rows:
    scans = list(database.cdc.scans) if database.cdc else []
    for scan in _with_aggregate(scans):
        first, last = (f"{lsn_text(lsn)}\0" for lsn in (scan.first_begin_lsn, scan.last_commit_lsn))
        failures = sum(bool(other.error) for other in ([scan] if scan.id else scans))
        start, end = (scan.started, scan.ended) if scan.id else (scans[0].started, scans[-1].ended)
        committed = scan.last_commit_time
        latency = int(scan.ended.timestamp() - committed.timestamp()) if committed else 0
        yield (
            *(scan.id, start, end, (scan.ended - scan.started).seconds, "Done" if scan.id else "Aggregate", failures),
            *(first, last, last, scan.transactions, last, committed, scan.log_records, scan.schema_changes),
            *(scan.commands, first, last, committed, latency, scan.empty_scans, failures),
        )


@SYSTEM.view(
    "sys.dm_cdc_errors",
    """session_id int, phase_number int, entry_time datetime, error_number int, error_severity int, error_state int,
    error_message nvarchar(1024), start_lsn nvarchar(23), begin_lsn nvarchar(23), sequence_value nvarchar(23)""",
    _STATE,
)
def _errors(_: Session, database: Database) -> Rows:
    for scan in database.cdc.scans if database.cdc else []:
        if error := scan.error:
            yield scan.id, 6, scan.ended, error.number, error.severity, 1, error.text, *[lsn_text(None)] * 3
