"""Copy a whole database on four workers at once. Personal data and scratch tables stay on the server."""

import os
from datetime import datetime

from airflow.providers.common.compat.sdk import DAG

from airflow_provider_cdc.tables import Table
from airflow_provider_cdc.task_groups import CdcSyncTaskGroup

with DAG(
    "sync_many_tables",
    schedule="*/15 * * * *",
    start_date=datetime(2027, 1, 1),
    catchup=False,
    max_active_runs=1,
    default_args={"retries": 2},
) as dag:
    # --8<-- [start:sync]
    CdcSyncTaskGroup(
        group_id="sync",
        mssql_conn_id="shop",
        tables=["*.*", Table("sales.Customers", exclude_columns=["Email"])],
        exclude_tables=["*.tmp_*"],
        feed=os.environ.get("CDC_FEED", "/var/lib/cdc/shop"),
        target_conn_id="warehouse",
        groups=4,
        enable=True,
    )
    # --8<-- [end:sync]
