"""Check the health of CDC."""

import logging
from collections.abc import Sequence
from dataclasses import asdict
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from airflow.providers.common.compat.sdk import Stats

from airflow_provider_cdc.arguments import as_choice
from airflow_provider_cdc.exceptions import HealthCheckError
from airflow_provider_cdc.operators.base import SourceOperator

if TYPE_CHECKING:
    from airflow.providers.common.compat.sdk import Context

    from airflow_provider_cdc.feed.storage import Location
    from airflow_provider_cdc.pipeline.health import Check

_LIMITS = ("max_latency", "stalled_after", "max_log_percent", "max_change_rows", "max_feed_lag", "min_time_left")
_RANKS = {"ok": 0, "unknown": 1, "warning": 2, "failed": 3, "never": 4}
_LOG_LEVELS = {"ok": logging.INFO, "unknown": logging.WARNING, "warning": logging.WARNING, "failed": logging.ERROR}


class CdcHealthCheckOperator(SourceOperator):
    """
    Check Agent, the jobs, capture, the log, the change tables and the feeds. It changes nothing.

    Each check is ok, unknown, warning or failed. It is logged with its remedy, and emitted as the gauges
    ``cdc.health.<check>.status`` (0 to 3, in that order) and ``cdc.health.<check>.value``.
    Returns the worst ``status`` and the ``checks``. Durations are timedeltas or seconds.

    :param feeds: The feeds whose lag and time left to check. (templated)
    :param fail_on: The mildest status that fails the task, or ``"never"``. (templated)
    :param max_latency: Warn when capture is further behind; five minutes. (templated)
    :param stalled_after: Fail when capture shows no life for longer; 15 minutes. (templated)
    :param max_log_percent: Warn when CDC holds back a log that is fuller; 70. (templated)
    :param max_change_rows: Warn when a change table has more; 100 million. (templated)
    :param max_feed_lag: Warn when a feed is further behind; one hour. (templated)
    :param min_time_left: Warn when cleanup can overtake a feed sooner; half the retention. (templated)
    """

    template_fields: Sequence[str] = (*SourceOperator.template_fields, "feeds", "fail_on", *_LIMITS)

    def __init__(
        self,
        *,
        feeds: "Sequence[Location] | Location" = (),
        fail_on: str = "failed",
        max_latency: timedelta | float | str | None = None,
        stalled_after: timedelta | float | str | None = None,
        max_log_percent: int | str | None = None,
        max_change_rows: int | str | None = None,
        max_feed_lag: timedelta | float | str | None = None,
        min_time_left: timedelta | float | str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.feeds = feeds
        self.fail_on = fail_on
        self.max_latency = max_latency
        self.stalled_after = stalled_after
        self.max_log_percent = max_log_percent
        self.max_change_rows = max_change_rows
        self.max_feed_lag = max_feed_lag
        self.min_time_left = min_time_left

    def perform(self, context: "Context") -> dict[str, Any]:
        fail_on = as_choice("fail_on", self.fail_on, ("failed", "warning", "unknown", "never"))
        checks = self.hook.check_health(self.feeds, **{name: getattr(self, name) for name in _LIMITS})
        for check in checks:
            self.log.log(_LOG_LEVELS[check.status], "%s", check)
        # Worst last: where a backend drops the tags, one feed's gauge overwrites another's.
        ranked = sorted(checks, key=lambda check: _RANKS[check.status])
        for check in ranked:
            self._emit(check)
        if bad := [f"- {check}" for check in checks if _RANKS[check.status] >= _RANKS[fail_on]]:
            raise HealthCheckError("\n".join([f"{len(bad)} of {len(checks)} health checks did not pass:", *bad]))
        return {"status": ranked[-1].status, "checks": [asdict(check) for check in checks]}

    def _emit(self, check: "Check") -> None:
        given = {"conn_id": self.mssql_conn_id, "database": self.database, "feed": check.feed}
        tags = {name: value for name, value in given.items() if value}
        Stats.gauge(f"cdc.health.{check.name}.status", _RANKS[check.status], tags=tags)
        if check.value is not None:
            Stats.gauge(f"cdc.health.{check.name}.value", check.value, tags=tags)
