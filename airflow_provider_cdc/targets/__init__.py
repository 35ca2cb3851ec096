"""Databases that a feed can be applied to. Each has a module of its own, which alone imports its driver."""

from airflow_provider_cdc.targets.base import Target
from airflow_provider_cdc.targets.names import target_name
from airflow_provider_cdc.targets.positions import Position
from airflow_provider_cdc.targets.reading import TargetRows, read_target

__all__ = ["Position", "Target", "TargetRows", "read_target", "target_name"]
