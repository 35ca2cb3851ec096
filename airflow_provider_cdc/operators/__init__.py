"""Operators. They take arguments, call down, log and return a small summary."""

from airflow_provider_cdc.operators.apply import CdcApplyOperator, table_asset
from airflow_provider_cdc.operators.claim import CdcAckOperator, CdcClaimOperator
from airflow_provider_cdc.operators.cleanup import CdcCleanupOperator
from airflow_provider_cdc.operators.enable import CdcDisableOperator, CdcEnableOperator
from airflow_provider_cdc.operators.events import CdcEventSessionOperator
from airflow_provider_cdc.operators.export import CdcExportOperator
from airflow_provider_cdc.operators.extract import CdcExtractOperator, feed_asset
from airflow_provider_cdc.operators.feed_admin import CdcFeedAdminOperator
from airflow_provider_cdc.operators.health import CdcHealthCheckOperator
from airflow_provider_cdc.operators.jobs import CdcConfigureJobsOperator, CdcJobOperator
from airflow_provider_cdc.operators.verify import CdcVerifyOperator

__all__ = [
    "CdcAckOperator",
    "CdcApplyOperator",
    "CdcClaimOperator",
    "CdcCleanupOperator",
    "CdcConfigureJobsOperator",
    "CdcDisableOperator",
    "CdcEnableOperator",
    "CdcEventSessionOperator",
    "CdcExportOperator",
    "CdcExtractOperator",
    "CdcFeedAdminOperator",
    "CdcHealthCheckOperator",
    "CdcJobOperator",
    "CdcVerifyOperator",
    "feed_asset",
    "table_asset",
]
