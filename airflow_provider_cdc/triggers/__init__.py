"""Triggers. Each holds the logic of its sensor, for all three modes."""

from airflow_provider_cdc.triggers.cleanup import CdcCleanupTrigger

__all__ = ["CdcCleanupTrigger"]
