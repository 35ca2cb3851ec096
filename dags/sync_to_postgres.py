"""Keep the shop's orders and sales tables in PostgreSQL, at most five minutes behind SQL Server."""

import os
from datetime import datetime

from airflow.providers.common.compat.sdk import DAG

# --8<-- [start:sync]
from airflow_provider_cdc.task_groups import CdcSyncTaskGroup

with DAG(
    "sync_to_postgres",
    schedule="*/5 * * * *",
    start_date=datetime(2027, 1, 1),
    catchup=False,
    max_active_runs=1,
    default_args={"retries": 2},
) as dag:
    CdcSyncTaskGroup(
        group_id="sync",
        mssql_conn_id="shop",
        tables=["dbo.Orders", "sales.*"],
        feed=os.environ.get("CDC_FEED", "/var/lib/cdc/shop"),
        target_conn_id="warehouse",
        enable=True,
    )
# --8<-- [end:sync]
