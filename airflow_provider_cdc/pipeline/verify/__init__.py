"""Prove that a copy agrees with the source."""

from airflow_provider_cdc.pipeline.verify.key_range import KeyRange
from airflow_provider_cdc.pipeline.verify.run import Settings, verify

__all__ = ["KeyRange", "Settings", "verify"]
