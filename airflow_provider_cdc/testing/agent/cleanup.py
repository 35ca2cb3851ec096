"""The cleanup job: the low water mark moves first, then each change table is purged, then the LSN mapping."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import timedelta
from typing import Any

from airflow_provider_cdc.testing.agent.jobs import Agent, Work
from airflow_provider_cdc.testing.cdc.capture import Capture, rows_below
from airflow_provider_cdc.testing.cdc.procedures import enabled
from airflow_provider_cdc.testing.contract import Message, SqlError
from airflow_provider_cdc.testing.engine import Database, Session
from airflow_provider_cdc.testing.engine.log import lsn_text
from airflow_provider_cdc.testing.engine.storage import Table
from airflow_provider_cdc.testing.faults import Faults
from airflow_provider_cdc.testing.xevents.sessions import ExtendedEvents

_HEARTBEAT = timedelta(minutes=5)


class CleanupJobs:
    def __init__(self, agent: Agent, events: ExtendedEvents, faults: Faults) -> None:
        self._server, self._events, self._faults = agent.server, events, faults
        agent.runners["cleanup"] = self._run
        procedures = agent.server.registry.procedures
        self._manual = procedures["sys.sp_cdc_cleanup_change_table"]
        procedures["sys.sp_cdc_cleanup_change_table"] = replace(self._manual, run=self._clean_one_table)

    def _run(self, database: Database, settings: Mapping[str, int]) -> Work:
        capture = self._server.database(database.name).cdc
        mark = capture.low_water_mark(timedelta(minutes=settings["retention"])) if capture else None
        if not (capture and mark):
            return
        capture.raise_low_water_mark(mark)
        fatal = None
        for instance in list(capture.instances):
            try:
                yield from self._purge(capture, instance.table, instance.start_lsn or b"", mark, settings)
            except SqlError as error:  # one table's failure does not stop the rest
                fatal = error
        yield from self._purge(capture, capture.mapping, mark, mark, settings)
        if fatal:
            raise fatal

    def _purge(self, capture: Capture, table: Table, below: bytes, mark: bytes, settings: Mapping[str, int]) -> Work:
        if failure := self._faults.on_cleanup(table.name):
            self._report(capture, table, mark, settings, 0, failure.number)
            if failure.severity > 10:
                raise SqlError(failure.number, _not_deleted(table, failure))
            return
        start, duration = self._server.clock.now(), self._faults.cleanup_time
        total, deleted, elapsed = rows_below(table, below), 0, _HEARTBEAT
        while elapsed < duration:
            yield start + elapsed
            deleted += capture.purge(table, below, int(total * (elapsed / duration)) - deleted)
            self._report(capture, table, mark, settings, deleted)
            elapsed += _HEARTBEAT
        if duration:
            yield start + duration
        deleted += capture.purge(table, below)
        if deleted or not self._faults.cleanup_is_silent:
            self._report(capture, table, mark, settings, deleted)

    def _clean_one_table(self, session: Session, **arguments: Any) -> None:
        capture = enabled(session)
        instance = capture.instance(arguments["capture_instance"])
        kept = [(table, table.rows) for table in (instance.table, capture.mapping)] if instance else []
        self._manual.run(session, **arguments)
        if instance and (failure := self._faults.on_cleanup(instance.table.name)):
            for table, rows in kept:  # the mark stays raised
                table.store(rows)
            settings = {"retention": 0, "threshold": arguments["threshold"]}
            self._report(capture, instance.table, instance.start_lsn, settings, 0, failure.number)
            session.inform(_not_deleted(instance.table, failure), 22852)
            session.outputs["fcleanupfailed"] = True

    def _report(
        self, capture: Capture, table: Table, mark: bytes | None, settings: Mapping[str, int], rows: int, error: int = 0
    ) -> None:
        is_mapping = table is capture.mapping
        values = {
            **settings,
            "change_table_id": 0 if is_mapping else table.id,
            "change_table_delete_count": 0 if is_mapping else rows,
            "lsn_time_mapping_delete_count": rows if is_mapping else 0,
            "cleanup_error": error,
            "low_water_mark": lsn_text(mark),
        }
        self._events.fire("cdc_cleanup_job_status", capture.database, values)


def _not_deleted(table: Table, cause: Message) -> str:
    return (
        f"Could not delete entries of cdc.{table.name} made obsolete by a change in the low water mark. "
        f"The error returned was {cause.number}: '{cause.text}'."
    )
