"""Check every ten minutes that capture runs and that the feed keeps ahead of cleanup."""

import os
from datetime import datetime, timedelta

from airflow.providers.common.compat.sdk import DAG

from airflow_provider_cdc.operators import CdcHealthCheckOperator

FEED = os.environ.get("CDC_FEED", "/var/lib/cdc/shop")

# --8<-- [start:health]
with DAG(
    "cdc_health_monitor", schedule="*/10 * * * *", start_date=datetime(2026, 1, 1), catchup=False, max_active_runs=1
) as dag:
    CdcHealthCheckOperator(task_id="check", mssql_conn_id="shop", feeds=[FEED], max_feed_lag=timedelta(minutes=30))
# --8<-- [end:health]
