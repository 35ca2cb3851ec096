"""Keep a table in a DuckDB file, and prove after each run that it equals the source."""

import os
from datetime import datetime

from airflow.providers.common.compat.sdk import DAG

from airflow_provider_cdc.task_groups import CdcSyncTaskGroup

with DAG(
    "sync_to_duckdb", schedule="@hourly", start_date=datetime(2026, 1, 1), max_active_runs=1, catchup=False
) as dag:
    CdcSyncTaskGroup(
        group_id="sync",
        mssql_conn_id="shop",
        tables=["dbo.Employees"],
        feed=os.environ.get("CDC_FEED", "/var/lib/cdc/shop"),
        target_conn_id="warehouse",
        verify=True,
    )
