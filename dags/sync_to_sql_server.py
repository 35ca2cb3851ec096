"""Keep a reporting SQL Server in step each night, with deleted rows flagged, and prove that it agrees."""

import os
from datetime import datetime

from airflow.providers.common.compat.sdk import DAG

from airflow_provider_cdc.tables import Table
from airflow_provider_cdc.task_groups import CdcSyncTaskGroup

with DAG(
    "sync_to_sql_server",
    schedule="@daily",
    start_date=datetime(2027, 1, 1),
    catchup=False,
    max_active_runs=1,
    default_args={"retries": 2},
) as dag:
    # --8<-- [start:sync]
    CdcSyncTaskGroup(
        group_id="sync",
        mssql_conn_id="shop",
        tables=["dbo.Orders", Table("sales.Customers", target="Clients")],
        feed=os.environ.get("CDC_FEED", "/var/lib/cdc/shop"),
        target_conn_id="warehouse",
        target_schema="shop",
        strategy="soft_delete",
        wait_for_cleanup=True,
        verify=True,
    )
    # --8<-- [end:sync]
