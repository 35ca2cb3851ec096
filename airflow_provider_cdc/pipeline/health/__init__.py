"""Judge the health of a database's CDC, and of the feeds that read it."""

from collections.abc import Sequence

from airflow_provider_cdc.feed import Feed
from airflow_provider_cdc.pipeline.health import feeds as feed_checks
from airflow_provider_cdc.pipeline.health import source
from airflow_provider_cdc.pipeline.health.check import Check, Limits, Status
from airflow_provider_cdc.pipeline.server import Server

__all__ = ["Check", "Limits", "Status", "check_health"]


def check_health(server: Server, feeds: Sequence[Feed], limits: Limits) -> list[Check]:
    latency = source.capture_latency(server, limits)
    return [
        source.agent_service(server),
        source.capture_job(server),
        source.cleanup_job(server),
        latency,
        source.scan_errors(server),
        source.log_held(server, limits, capture_is_late=latency.status in ("warning", "failed")),
        source.change_table_rows(server, limits),
        source.uncaptured_columns(server),
        *(check for feed in feeds for check in feed_checks.check(server, feed, limits)),
    ]
