"""Sensors. Each runs in poke, reschedule or deferrable mode."""

from airflow_provider_cdc.sensors.capture import CdcCaptureSensor, CdcChangesSensor
from airflow_provider_cdc.sensors.cleanup import CdcCleanupSensor

__all__ = ["CdcCaptureSensor", "CdcChangesSensor", "CdcCleanupSensor"]
