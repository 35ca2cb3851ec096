import asyncio
import subprocess
import sys
from datetime import timedelta

import pytest

from airflow_provider_cdc import triggers
from tests.support.watching import insert, restarted, track

pytest.importorskip("airflow.sdk", reason="Asset watchers need Airflow 3.")


def test_building_a_trigger_loads_no_driver_and_no_pyarrow():
    script = (
        "import sys, airflow_provider_cdc.sensors; from airflow_provider_cdc.triggers import CdcChangesTrigger; "
        "CdcChangesTrigger(tables='t').serialize(); "
        "sys.exit(sorted({'pyarrow', 'mssql_python', 'pymssql', 'pyodbc'} & set(sys.modules)) or 0)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


class State(dict):
    """Stands in for an asset's state, which only a running Airflow has."""

    set = dict.__setitem__


def watch(db, state, *steps):
    """Starts a watcher, and gives the tables of the events that follow each step within three looks."""
    trigger = restarted(triggers.CdcChangesTrigger(tables="T", poke_interval=0.01, **db.arguments))
    trigger.asset_state_store = state
    looks = db.sim.faults.call("SET NOCOUNT ON", lambda: None, times=None)
    events = []

    async def listen():
        async for event in trigger.run():
            events[-1].append(event.payload["tables"])

    async def take_steps():
        listening = asyncio.ensure_future(listen())
        for step in steps:
            events.append([])
            step()
            enough = looks.fired + 4
            while looks.fired < enough:
                assert not listening.done()
                await asyncio.sleep(0.01)
        listening.cancel()

    asyncio.run(take_steps())
    return events


def nothing():
    pass


def test_the_watcher_announces_each_change_once_though_nobody_consumes_it(db):
    track(db, "t", "u")
    state = State()

    def idle_entry():
        db.sim.advance(timedelta(minutes=6))
        db.scan()

    steps = nothing, lambda: insert(db, 1, "u"), lambda: insert(db, 1), idle_entry
    assert watch(db, state, *steps) == [[], [], [["dbo.t"]], []]
    assert watch(db, state, nothing) == [[]]
    insert(db, 2)  # while no watcher runs
    assert watch(db, state, nothing) == [[["dbo.t"]]]


def test_the_watcher_outlasts_errors_and_lost_state(db):
    track(db, "t", rows=1)

    def trouble():
        db.sim.faults.disconnect("cdc.change_tables")
        db.sim.faults.fail("cdc.change_tables", 229)

    assert watch(db, None, nothing, trouble, lambda: insert(db, 2)) == [[["dbo.t"]], [], [["dbo.t"]]]
