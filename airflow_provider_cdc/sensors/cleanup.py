"""Wait for CDC's cleanup."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any

from airflow_provider_cdc.arguments import DEFAULT_SESSION, as_choice, as_duration, as_time
from airflow_provider_cdc.exceptions import ConfigurationError
from airflow_provider_cdc.sensors.base import SourceSensor
from airflow_provider_cdc.triggers.cleanup import CdcCleanupTrigger

if TYPE_CHECKING:
    from airflow.providers.common.compat.sdk import Context


class CdcCleanupSensor(SourceSensor):
    """
    Wait until the database's cleanup job has run, or until it is out of the way. A cleanup error fails the task.

    Returns ``rows_deleted`` per table, ``mapping_rows_deleted``, ``low_water_mark``, ``retention``, ``threshold``,
    ``started``, ``ended``, ``events_complete`` and the ``evidence`` that answered. Totals and progress come from the
    session that ``CdcEventSessionOperator`` starts. The wait itself also works without one.

    :param until: ``"completed"`` for a run that ends after ``since``, or ``"idle"`` for none running. (templated)
    :param since: In place of the DAG run's start. (templated)
    :param clear_for: With ``until="idle"``, also wait while a run is due this soon. (templated)
    :param session_name: The Extended Events session. (templated)
    """

    template_fields: Sequence[str] = (*SourceSensor.template_fields, "until", "since", "clear_for", "session_name")

    def __init__(
        self,
        *,
        until: str = "completed",
        since: datetime | str | None = None,
        clear_for: timedelta | float | str | None = None,
        session_name: str = DEFAULT_SESSION,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.until = until
        self.since = since
        self.clear_for = clear_for
        self.session_name = session_name

    def trigger(self, context: "Context", **source: Any) -> CdcCleanupTrigger:
        until = as_choice("until", self.until, ("completed", "idle"))
        if self.clear_for is not None and until != "idle":
            raise ConfigurationError("clear_for goes with until='idle'. Set that, or leave clear_for out.")
        return CdcCleanupTrigger(
            until=until,
            since=as_time("since", self.run_start(context) if self.since is None else self.since).isoformat(),
            clear_for=as_duration("clear_for", self.clear_for or 0).total_seconds(),
            session_name=self.session_name,
            **source,
        )
