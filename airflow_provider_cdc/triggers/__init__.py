"""Triggers. Each holds the logic of its sensor, for all three modes. ``CdcChangesTrigger`` is the asset watcher."""

from typing import TYPE_CHECKING, Any

from airflow_provider_cdc.triggers.capture import CdcCaptureTrigger, CdcFeedBehindTrigger
from airflow_provider_cdc.triggers.cleanup import CdcCleanupTrigger

if TYPE_CHECKING:
    from airflow_provider_cdc.triggers.changes import CdcChangesTrigger

__all__ = ["CdcCaptureTrigger", "CdcChangesTrigger", "CdcCleanupTrigger", "CdcFeedBehindTrigger"]


def __getattr__(name: str) -> Any:
    if name != "CdcChangesTrigger":
        raise AttributeError(name)
    from airflow_provider_cdc.triggers.changes import CdcChangesTrigger  # which Airflow 2 cannot import

    return CdcChangesTrigger
