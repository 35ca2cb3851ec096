"""Enable CDC, extract net changes, wait until no cleanup is running, and hand the new rows to a task of your own."""

import os
from datetime import datetime

from airflow.providers.common.compat.sdk import DAG, task

from airflow_provider_cdc.operators import CdcEnableOperator, CdcEventSessionOperator, CdcExtractOperator
from airflow_provider_cdc.sensors import CdcCleanupSensor

FEED = os.environ.get("CDC_FEED", "/var/lib/cdc/shop")
TABLES = ["dbo.Employees"]


# --8<-- [start:dag]
@task
def load() -> int:
    from airflow_provider_cdc.feed import Feed

    # The consumer's position moves only if this block succeeds.
    with Feed(FEED).consume("my_loader") as batches:
        for batch in batches:
            print(f"Load {batch.rows} {batch.kind} rows of {batch.table} from {batch.files}")
    return sum(batch.rows for batch in batches)


with DAG(
    "cdc_extract_and_load", schedule="*/5 * * * *", start_date=datetime(2026, 1, 1), max_active_runs=1, catchup=False
) as dag:
    enable = CdcEnableOperator(task_id="enable", mssql_conn_id="shop", tables=TABLES)
    watch = CdcEventSessionOperator(task_id="watch_events", mssql_conn_id="shop")
    extract = CdcExtractOperator(task_id="extract", mssql_conn_id="shop", tables=TABLES, feed=FEED)
    wait = CdcCleanupSensor(task_id="wait_for_cleanup", mssql_conn_id="shop", until="idle", poke_interval=5)
    enable >> watch >> extract >> wait >> load()
# --8<-- [end:dag]
