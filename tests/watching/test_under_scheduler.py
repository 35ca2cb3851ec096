"""One run of Airflow's services covers all of this, since they take most of the time just to start."""

import shutil
from datetime import UTC, datetime, timedelta

import pytest

from airflow_provider_cdc.operators import CdcEventSessionOperator
from tests.support.dags import DAGS
from tests.support.scheduler import Scheduler
from tests.support.watching import insert, track

pytest.importorskip("airflow.sdk", reason="Asset watchers need Airflow 3.")

GATE = """
from airflow.sdk import DAG
from airflow_provider_cdc.sensors import CdcCleanupSensor

with DAG("gate", default_args={"mssql_conn_id": "shop"}):
    CdcCleanupSensor(task_id="deferred", deferrable=True, poke_interval=1)
    CdcCleanupSensor(task_id="rescheduled", mode="reschedule", poke_interval=10)
"""


@pytest.mark.timeout(600)
def test_sensors_and_the_watcher_run_end_to_end_and_outlast_a_triggerer_restart(make_db, tmp_path):
    db = track(make_db(start_time=datetime.now(UTC) - timedelta(days=4)), "Orders", rows=3)
    db.sim.advance(datetime.now(UTC) - db.sim.now)
    db.run(CdcEventSessionOperator)
    db.scan()
    airflow = Scheduler(tmp_path / "airflow", CDC_FEED=str(db.feed_path))
    (airflow.dags / "gate.py").write_text(GATE)
    shutil.copy(DAGS / "event_driven.py", airflow.dags)

    def loads():
        return [run["state"] for run in airflow.runs("cdc_event_driven") if run["run_type"] == "asset_triggered"]

    def states():
        return [airflow.task("gate", run_id, task)["state"] for task in ("deferred", "rescheduled")]

    with airflow:
        login = {"login": "sa", "password": "simulator", "extra": '{"encryption": "require"}'}
        place = {"host": "127.0.0.1", "port": db.sim.port, "schema": db.name}
        airflow.request("POST", "connections", connection_id="shop", conn_type="mssql", **login, **place)
        run_id = airflow.trigger("gate")
        airflow.unpause("cdc_event_driven")
        airflow.wait(lambda: states() == ["deferred", "up_for_reschedule"], "the sensors to wait")
        airflow.wait(lambda: loads() == ["success"], "the first load")

        airflow.stop("triggerer")
        db.sql("EXEC sys.sp_cdc_start_job N'cleanup'")
        restart = len(airflow.log("triggerer"))
        airflow.start("triggerer")
        airflow.wait(lambda: states() == ["success", "success"], "the sensors to succeed")
        for task in ("deferred", "rescheduled"):
            assert airflow.returned("gate", run_id, task)["rows_deleted"] == {"dbo.Orders": 3}

        airflow.wait(lambda: "No changes." in airflow.log("triggerer")[restart:], "the watcher to look again")
        assert loads() == ["success"]
        insert(db, 4, "Orders")
        airflow.wait(lambda: loads() == ["success", "success"], "the second load")
        events = airflow.request("GET", "assets/events")["asset_events"]
        assert sum(event["name"] == "shop_orders_changed" for event in events) == 2
    assert len(db.feed_rows("Orders")) == 4
