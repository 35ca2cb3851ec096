import asyncio
import threading
from datetime import timedelta

import pytest
from airflow.providers.common.compat.sdk import AirflowFailException, AirflowSkipException

from airflow_provider_cdc.exceptions import CaptureStalledError, ConfigurationError, LoginError
from airflow_provider_cdc.sensors import CdcCaptureSensor, CdcChangesSensor, CdcCleanupSensor
from tests.support.watching import deferred, first_event, restarted, track

QUICK = {"deferrable": True, "poke_interval": 0.01}


@pytest.mark.parametrize("kind", [CdcCleanupSensor, CdcCaptureSensor, CdcChangesSensor])
def test_a_deferred_sensor_outlasts_dropped_connections_and_gives_what_a_poke_gives(db, kind):
    db.start()
    db.sim.advance(timedelta(seconds=5))
    options = {
        CdcCleanupSensor: {"since": db.sim.now},
        CdcCaptureSensor: {"until": db.sim.now},
        CdcChangesSensor: {"feed": db.feed_path},
    }[kind]
    trigger = deferred(db.operator(kind, **QUICK, **options))
    db.sim.advance(timedelta(seconds=5))
    db.change("INSERT t VALUES (1, 'a')", "EXEC sys.sp_cdc_start_job N'cleanup'")

    drops = db.sim.faults.disconnect("sys.databases", times=2)
    resumed = db.operator(kind, **QUICK, **options).execute_complete({}, first_event(trigger))
    assert drops.fired == 2
    drops = db.sim.faults.disconnect("sys.databases", times=2)
    assert resumed == db.run(kind, poke_interval=0.01, **options)
    assert drops.fired == 2
    assert resumed == db.run(kind, **QUICK, **options)  # which has no need to defer


def test_an_error_in_the_triggerer_reaches_the_task_as_itself(db):
    sensor = track(db, "t").operator(CdcCaptureSensor, until=db.sim.now + timedelta(days=1), **QUICK)
    trigger = deferred(sensor)
    db.sim.advance(timedelta(hours=1))
    with pytest.raises(CaptureStalledError) as stalled:
        sensor.execute_complete({}, first_event(trigger))
    assert not isinstance(stalled.value, AirflowFailException)

    db.sim.faults.refuse_logins(18456, "Login failed for user 'sa'.")
    event = first_event(trigger)
    with pytest.raises(LoginError) as refused:
        sensor.execute_complete({}, event)
    assert isinstance(refused.value, AirflowFailException)
    with pytest.raises(AirflowSkipException):
        db.operator(CdcCaptureSensor, never_fail=True).execute_complete({}, event)


def test_no_password_is_stored_with_a_trigger(db):
    assert "simulator" not in repr(deferred(track(db, "t").operator(CdcCleanupSensor, **QUICK)))
    with pytest.raises(ConfigurationError, match="PWD holds a secret") as refusal:
        db.run(CdcCleanupSensor, hook_params={"PWD": "simulator"}, **QUICK)
    assert "simulator" not in str(refusal.value)


def test_a_server_that_hangs_blocks_neither_the_loop_nor_its_shared_threads(db):
    trigger = deferred(track(db, "t").operator(CdcCleanupSensor, until="completed", **QUICK))
    hanging, released = threading.Event(), threading.Event()
    db.sim.faults.call("sys.databases", lambda: (hanging.set(), released.wait(60)), times=None)

    async def run_many():
        waits = [asyncio.ensure_future(anext(restarted(trigger).run())) for _ in range(200)]
        await asyncio.to_thread(hanging.wait)
        answer = await asyncio.to_thread(released.is_set)
        released.set()
        for wait in waits:
            wait.cancel()
        return answer

    assert asyncio.run(run_many()) is False
