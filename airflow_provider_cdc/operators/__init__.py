"""Operators. They take arguments, call down, log and return a small summary."""

from airflow_provider_cdc.operators.enable import CdcDisableOperator, CdcEnableOperator
from airflow_provider_cdc.operators.events import CdcEventSessionOperator
from airflow_provider_cdc.operators.extract import CdcExtractOperator

__all__ = [
    "CdcDisableOperator",
    "CdcEnableOperator",
    "CdcEventSessionOperator",
    "CdcExtractOperator",
]
