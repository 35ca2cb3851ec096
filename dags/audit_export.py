"""Each day, write the orders that were repriced or deleted, with their values before and after, as JSON Lines."""

import os
from datetime import datetime

from airflow.providers.common.compat.sdk import DAG
from airflow.timetables.interval import CronDataIntervalTimetable

from airflow_provider_cdc.operators import CdcExportOperator
from airflow_provider_cdc.sensors import CdcCaptureSensor

AUDIT = os.environ.get("CDC_AUDIT", "/var/lib/cdc/audit")

# --8<-- [start:export]
with DAG(
    "audit_export",
    schedule=CronDataIntervalTimetable("0 0 * * *", timezone="America/Los_Angeles"),
    start_date=datetime(2026, 1, 1),
    catchup=False,
) as dag:
    captured = CdcCaptureSensor(task_id="captured", mssql_conn_id="shop", mode="reschedule")
    export = CdcExportOperator(
        task_id="export",
        mssql_conn_id="shop",
        tables="dbo.Orders",
        path=AUDIT + "/{{ data_interval_start | ds }}",
        format="jsonl",
        row_filter="all update old",
        operations=["update", "delete"],
        changed_columns=["Price"],
    )
    captured >> export
# --8<-- [end:export]
