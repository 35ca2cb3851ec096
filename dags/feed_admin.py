"""Day-two work on the shop's feed. Trigger it by hand, and fill in the form."""

import os
from datetime import datetime

from airflow.providers.common.compat.sdk import DAG, Param

from airflow_provider_cdc.operators import CdcFeedAdminOperator

# --8<-- [start:admin]
with DAG(
    "feed_admin",
    schedule=None,
    start_date=datetime(2027, 1, 1),
    params={
        "action": Param("prune", enum=["prune", "reload", "forget", "rewind", "drop_consumer"]),
        "tables": Param(None, type=["null", "string"], description="Such as: dbo.Orders, sales.*"),
        "consumer": Param(None, type=["null", "string"], description="For rewind and drop_consumer."),
        "to": Param(None, type=["null", "string"], description="For rewind: an LSN or a time. Empty is the start."),
    },
) as dag:
    CdcFeedAdminOperator(
        task_id="admin",
        feed=os.environ.get("CDC_FEED", "/var/lib/cdc/shop"),
        action="{{ params.action }}",
        tables="{{ params.tables }}",
        consumer="{{ params.consumer }}",
        to="{{ params.to }}",
    )
# --8<-- [end:admin]
