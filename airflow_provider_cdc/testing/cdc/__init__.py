"""Change data capture: its procedures, tables and functions, and the log scan that fills the change tables."""

from airflow_provider_cdc.testing.cdc import functions, procedures, triggers, views  # noqa: F401
from airflow_provider_cdc.testing.cdc.capture import Capture, Scan
from airflow_provider_cdc.testing.cdc.instances import Instance

__all__ = ["Capture", "Instance", "Scan"]
