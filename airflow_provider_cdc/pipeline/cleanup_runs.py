"""Sort cleanup events into runs. The events name no database and no run, and none says "finished"."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta
from itertools import pairwise
from typing import Any

from airflow_provider_cdc.lsn import Lsn
from airflow_provider_cdc.pipeline.server import Server
from airflow_provider_cdc.sqlserver import cleanup
from airflow_provider_cdc.sqlserver.events import CleanupEvent

_SILENCE = timedelta(minutes=30)  # heartbeats come every five minutes, but not from within one blocked DELETE
_SYSTEM_DATABASES = 4


@dataclass
class Run:
    """The events of one cleanup of one database."""

    events: list[CleanupEvent] = field(default_factory=list)
    reached_mapping: bool = False  # the last stage

    @property
    def began(self) -> datetime:
        return self.events[0].timestamp

    @property
    def last_heard(self) -> datetime:
        return self.events[-1].timestamp

    @property
    def low_water_mark(self) -> Lsn | None:
        return max(filter(None, (event.low_water_mark for event in self.events)), default=None)

    @property
    def errors(self) -> list[CleanupEvent]:
        return [event for event in self.events if event.cleanup_error]

    def rows_deleted(self, server: Server) -> dict[str, int]:
        """By source table."""
        deleted: dict[str, int] = {}
        for instance in server.bounds.instances.values():
            if events := [event for event in self.events if event.change_table_id == instance.object_id]:
                table = server.table_of(instance)
                deleted[table] = deleted.get(table, 0) + _total([e.change_table_delete_count for e in events])
        return dict(sorted(deleted.items()))

    def totals(self, server: Server) -> dict[str, Any]:
        last = self.events[-1]
        reported = {
            "rows_deleted": self.rows_deleted(server),
            "mapping_rows_deleted": _total([event.lsn_time_mapping_delete_count for event in self.events]),
            "low_water_mark": self.low_water_mark and str(self.low_water_mark),
            "retention": last.retention,
            "threshold": last.threshold,
        }
        return {name: value for name, value in reported.items() if value is not None}


def runs_of(server: Server, events: list[CleanupEvent]) -> list[Run]:
    """This database's runs, oldest first."""
    mapping_id = cleanup.mapping_table_id(server.client)
    marks = {instance.start_lsn for instance in server.bounds.instances.values()} - {None}
    runs: list[Run] = []
    for event in events:
        # Object ids repeat across databases. If a session does not record the database, the watermark tells.
        names_database = (event.database_id or 0) > _SYSTEM_DATABASES
        if not (event.database_id == server.database.database_id if names_database else event.low_water_mark in marks):
            continue
        is_mapping = bool(event.lsn_time_mapping_delete_count) or event.change_table_id in (0, mapping_id)
        if not runs or _starts_a_run(event, is_mapping, runs[-1]):
            runs.append(Run())
        runs[-1].events.append(event)
        runs[-1].reached_mapping |= is_mapping
    return runs


def _starts_a_run(event: CleanupEvent, is_mapping: bool, run: Run) -> bool:
    marks = {event.low_water_mark, run.events[-1].low_water_mark} - {None}
    return (run.reached_mapping and not is_mapping) or len(marks) > 1 or event.timestamp - run.last_heard > _SILENCE


def _total(reported: list[int | None]) -> int:
    """Microsoft does not say whether heartbeats count from the start. Counts that ever fall do not."""
    counts = [count for count in reported if count]
    return sum(counts) if any(later < earlier for earlier, later in pairwise(counts)) else max(counts, default=0)
