"""Helpers for the tests of jobs, events, sensors and health."""

import asyncio
import json
from datetime import UTC, datetime

from airflow.providers.common.compat.sdk import TaskDeferred

# Far from the nightly cleanup, so that no run comes uninvited.
NOON = datetime(2027, 1, 12, 12, tzinfo=UTC)


def track(db, *tables, rows=0):
    """Creates and enables tables, each with ``rows`` captured inserts."""
    db.sql(*(f"CREATE TABLE {table} (id int PRIMARY KEY, v varchar(20))" for table in tables))
    db.enable(list(tables))
    db.capture()
    if rows:
        db.sql(*(f"INSERT {table} SELECT value, 'a' FROM GENERATE_SERIES(1, {rows})" for table in tables))
        db.capture()
    return db


def insert(db, key, table="t"):
    db.sql(f"INSERT {table} VALUES ({key}, 'a')")
    db.capture()


def change_rows(db, instance="dbo_t"):
    return db.sql(f"SELECT COUNT(*) FROM cdc.{instance}_CT")[0][0]


def reader(db, *server_grants, msdb=(), owner=False):
    """Operator arguments for a login that may only read the database, and has these grants besides."""
    db.sim.execute("CREATE LOGIN reader WITH PASSWORD = 'secret'")
    db.sql("CREATE USER reader FOR LOGIN reader", "GRANT SELECT ON SCHEMA::cdc TO reader")
    db.sql("ALTER ROLE db_owner ADD MEMBER reader" if owner else "GRANT SELECT ON SCHEMA::dbo TO reader")
    for grant in server_grants:
        db.sim.execute(f"GRANT {grant} TO reader")
    if msdb:
        grants = "; ".join(f"GRANT SELECT ON dbo.{table} TO reader" for table in msdb)
        db.sim.execute(f"CREATE USER reader FOR LOGIN reader; {grants}", database="msdb")
    return db.connection(login="reader", password="secret")


def poke(db, sensor, context=None, **options):
    """A new sensor's result from one poke, or None while it waits."""
    return db.operator(sensor, **options).poke(context or {}).xcom_value


def deferred(sensor):
    """The trigger that the sensor defers to, rebuilt from JSON as a triggerer would."""
    try:
        sensor.execute({})
    except TaskDeferred as deferral:
        return restarted(deferral.trigger)
    raise AssertionError("The sensor did not defer.")


def restarted(trigger):
    return type(trigger)(**json.loads(json.dumps(trigger.serialize()[1])))


def first_event(trigger):
    async def wait():
        return (await asyncio.wait_for(anext(trigger.run()), 60)).payload

    return json.loads(json.dumps(asyncio.run(wait())))
