"""How far capture has come."""

from datetime import datetime, timedelta

from airflow_provider_cdc.lsn import Lsn
from airflow_provider_cdc.sqlserver import scans
from airflow_provider_cdc.sqlserver.catalog import optional_lsn
from airflow_provider_cdc.sqlserver.client import Client
from airflow_provider_cdc.sqlserver.clock import Clock
from airflow_provider_cdc.sqlserver.grants import unless_denied
from airflow_provider_cdc.sqlserver.timeline import Timeline

IDLE_ENTRY = timedelta(seconds=310)  # while capture runs, the timeline gets an entry at least this often
_OUT_OF_ORDER = timedelta(milliseconds=10)  # neighbouring commits can be stamped a few ticks out of order
_LOG_FLUSH = timedelta(seconds=1)  # a commit is stamped before it reaches the disk, where a scan can see it


def max_lsn(client: Client) -> Lsn | None:
    return optional_lsn(client.rows("SELECT sys.fn_cdc_get_max_lsn() AS lsn")[0]["lsn"])


def captured_through(client: Client, timeline: Timeline, moment: datetime) -> Lsn | None:
    """
    The max LSN, once capture is known to have handled every commit up to ``moment``; else None.

    The proof is a later entry in the timeline, or a scan that found nothing at least a second after ``moment``.
    """
    if timeline.first_at_or_after(moment + _OUT_OF_ORDER) or _found_nothing_after(client, timeline, moment):
        return max_lsn(client)  # only now: a max from before the proof could lack the last commits
    return None


def stamp_at_or_before(client: Client, lsn: Lsn) -> tuple[Lsn, datetime] | None:
    """The newest entry of the timeline up to ``lsn``, with its local time."""
    return _entry(client, "start_lsn <= @lsn ORDER BY start_lsn DESC", lsn)


def stamp_after(client: Client, lsn: Lsn) -> tuple[Lsn, datetime] | None:
    """The oldest entry of the timeline above ``lsn``, with its local time."""
    return _entry(client, "start_lsn > @lsn ORDER BY start_lsn", lsn)


def holds_log(client: Client) -> bool:
    """Whether the log waited for capture at the last checkpoint."""
    (row,) = client.rows("SELECT log_reuse_wait_desc AS reason FROM sys.databases WHERE name = DB_NAME()")
    return bool(row["reason"] == "REPLICATION")


def log_percent_used(client: Client) -> float:
    return float(client.rows("SELECT used_log_space_in_percent AS used FROM sys.dm_db_log_space_usage")[0]["used"])


def _entry(client: Client, which: str, lsn: Lsn) -> tuple[Lsn, datetime] | None:
    rows = client.rows(f"SELECT TOP (1) start_lsn, tran_end_time FROM cdc.lsn_time_mapping WHERE {which}", lsn=lsn)
    return (Lsn(rows[0]["start_lsn"]), rows[0]["tran_end_time"]) if rows else None


def _found_nothing_after(client: Client, timeline: Timeline, moment: datetime) -> bool:
    # A scan that found something proves nothing: it may have stopped at a maxtrans that the view does not show.
    sessions = unless_denied(scans.sessions, client, Clock.read(client, timeline.zone)) or []
    if not any(scan.found_nothing and scan.end_time and scan.end_time >= moment + _LOG_FLUSH for scan in sessions):
        return False
    # In an availability group a scan also finds nothing while commits wait for a secondary.
    return not client.rows("SELECT 1 AS found FROM sys.databases WHERE name = DB_NAME() AND replica_id IS NOT NULL")
