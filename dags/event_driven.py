"""Extract when a table changes, and not while it is idle. Needs Airflow 3.3 or later."""

import os

from airflow.sdk import DAG, Asset, AssetOrTimeSchedule, AssetWatcher, CronTriggerTimetable

from airflow_provider_cdc.operators import CdcExtractOperator
from airflow_provider_cdc.triggers import CdcChangesTrigger

FEED = os.environ.get("CDC_FEED", "/var/lib/cdc/shop")

# --8<-- [start:watcher]
changes = CdcChangesTrigger(mssql_conn_id="shop", tables=["dbo.Orders"], poke_interval=5)
orders = Asset("shop_orders_changed", watchers=[AssetWatcher(name="cdc", trigger=changes)])

# The timer makes up for a failed run, and keeps a quiet table's watermark ahead of cleanup.
schedule = AssetOrTimeSchedule(assets=[orders], timetable=CronTriggerTimetable("0 */6 * * *", timezone="UTC"))

with DAG("cdc_event_driven", schedule=schedule, catchup=False, max_active_runs=1) as dag:
    CdcExtractOperator(task_id="extract", mssql_conn_id="shop", tables=["dbo.Orders"], feed=FEED)
# --8<-- [end:watcher]
