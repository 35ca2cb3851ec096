"""Clean up at a quiet hour, but only once the feed has read what cleanup will delete. Then report on it."""

import os
from datetime import datetime, timedelta

from airflow.providers.common.compat.sdk import DAG, task

from airflow_provider_cdc.operators import (
    CdcConfigureJobsOperator,
    CdcEventSessionOperator,
    CdcExtractOperator,
    CdcJobOperator,
)
from airflow_provider_cdc.sensors import CdcCaptureSensor, CdcCleanupSensor

FEED = os.environ.get("CDC_FEED", "/var/lib/cdc/shop")

with DAG(
    "cdc_cleanup_gate",
    schedule="30 3 * * *",
    start_date=datetime(2026, 1, 1),
    catchup=False,
    default_args={"mssql_conn_id": "shop"},
) as dag:
    # --8<-- [start:configure]
    configure = CdcConfigureJobsOperator(task_id="configure", retention=timedelta(days=7), threshold=4000)
    # --8<-- [end:configure]

    # --8<-- [start:capture]
    captured = CdcCaptureSensor(task_id="captured", deferrable=True, poke_interval=5)
    extract = CdcExtractOperator(task_id="extract", tables="dbo.Orders", feed=FEED)
    captured >> extract
    # --8<-- [end:capture]

    # --8<-- [start:gate]
    events = CdcEventSessionOperator(task_id="events")
    start = CdcJobOperator(task_id="start_cleanup", action="start", job_type="cleanup")
    cleaned = CdcCleanupSensor(task_id="cleaned", deferrable=True, poke_interval=5, timeout=timedelta(hours=4))

    @task
    def report(cleanup):
        print(f"Deleted {cleanup['rows_deleted']}. The oldest change is now {cleanup['low_water_mark']}.")

    events >> start >> cleaned
    report(cleaned.output)
    # --8<-- [end:gate]

    [configure, extract] >> start
