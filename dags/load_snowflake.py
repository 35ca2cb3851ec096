"""
Load a feed into Snowflake with COPY and MERGE, between a claim and an ack.

It needs apache-airflow-providers-snowflake, an external stage CDC_FEED on the feed's folder, and the target tables.
"""

import os
from datetime import datetime

from airflow.providers.common.compat.sdk import DAG, BaseHook, task

from airflow_provider_cdc.operators import CdcAckOperator, CdcClaimOperator, CdcExtractOperator
from airflow_provider_cdc.tables import TableName

FEED = os.environ.get("CDC_FEED", "/var/lib/cdc/shop")


# --8<-- [start:sql]
def quoted(name):
    return '"' + name.upper().replace('"', '""') + '"'


def statements(claimed):
    target = ".".join(map(quoted, TableName.parse(claimed.table)))
    columns = [quoted(name) for name in claimed.columns]
    same_key = " AND ".join(f"t.{name} = c.{name}" for name in map(quoted, claimed.key))
    # Named files, not a prefix: if the claim has been closed meanwhile, COPY fails on the missing file.
    files = ", ".join(f"'{path}'" for path in claimed.paths)
    return [
        f"CREATE TEMPORARY TABLE changes AS SELECT *, NULL::STRING AS _cdc_op FROM {target} LIMIT 0",
        f"""COPY INTO changes FROM @cdc_feed FILES = ({files})
            FILE_FORMAT = (TYPE = PARQUET USE_LOGICAL_TYPE = TRUE BINARY_AS_TEXT = FALSE)
            MATCH_BY_COLUMN_NAME = CASE_INSENSITIVE ON_ERROR = ABORT_STATEMENT""",
        "BEGIN",
        *([f"DELETE FROM {target}"] if claimed.replace else []),
        f"""MERGE INTO {target} AS t USING changes AS c ON {same_key}
            WHEN MATCHED AND c._cdc_op = 'delete' THEN DELETE
            WHEN MATCHED THEN UPDATE SET {", ".join(f"{name} = c.{name}" for name in columns)}
            WHEN NOT MATCHED AND c._cdc_op <> 'delete' THEN
                INSERT ({", ".join(columns)}) VALUES ({", ".join(f"c.{name}" for name in columns)})""",
        "COMMIT",
    ]


# --8<-- [end:sql]

with DAG(
    "load_snowflake",
    schedule="*/15 * * * *",
    start_date=datetime(2027, 1, 1),
    catchup=False,
    max_active_runs=1,
    default_args={"retries": 2},
) as dag:
    extract = CdcExtractOperator(task_id="extract", mssql_conn_id="shop", tables="dbo.Orders", feed=FEED)

    # --8<-- [start:tasks]
    claim = CdcClaimOperator(task_id="claim", feed=FEED, consumer="snowflake")

    @task
    def load(run_id=None):
        from airflow_provider_cdc.hooks.feed import open_feed

        for claimed in open_feed(FEED).claimed("snowflake", run_id).tables.values():
            BaseHook.get_hook("warehouse").run(statements(claimed), autocommit=True)

    ack = CdcAckOperator(task_id="ack", feed=FEED, consumer="snowflake")

    extract >> claim >> load() >> ack
    # --8<-- [end:tasks]
