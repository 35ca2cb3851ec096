"""CDC's Extended Events: the sessions that collect them, the targets that keep them, and typed records."""

from airflow_provider_cdc.sqlserver.events.records import CleanupEvent, ScanEvent, ScanSummary, summarize_scans
from airflow_provider_cdc.sqlserver.events.targets import Events, FilePosition, cleanup_events, scan_events

__all__ = [
    "CleanupEvent",
    "Events",
    "FilePosition",
    "ScanEvent",
    "ScanSummary",
    "cleanup_events",
    "scan_events",
    "summarize_scans",
]
