"""A database with two tracked tables, on a simulator whose clock starts at noon."""

from contextlib import ExitStack
from datetime import UTC, datetime
from xml.etree import ElementTree

import pytest

from airflow_provider_cdc.testing import Simulator, SqlError

NOON = datetime(2024, 3, 8, 12, tzinfo=UTC)


class Shop:
    def __init__(self, sim, name="shop", enable="EXEC sys.sp_cdc_enable_db"):
        self.sim, self.name = sim, name
        sim.execute(f"CREATE DATABASE {name}")
        self.sql(enable)
        for table in "tu":
            self.sql(f"CREATE TABLE {table} (id int PRIMARY KEY)")
            self.sql(f"EXEC sys.sp_cdc_enable_table 'dbo', '{table}', @role_name = NULL")

    def sql(self, text):
        return self.sim.execute(text, self.name)

    def value(self, text):
        ((value,),) = self.sql(text)
        return value

    def changes(self, table="t"):
        return self.value(f"SELECT COUNT(*) FROM cdc.dbo_{table}_CT")

    def error(self, text, login="sa"):
        with self.sim.session(self.name, login) as session, pytest.raises(SqlError) as failure:
            session.execute(text)
        return failure.value.message.number

    def add_login(self, name):
        self.sql(f"CREATE LOGIN {name} WITH PASSWORD = 'simulator'; CREATE USER {name}")

    def watch(self, event, target="ring_buffer", options=""):
        self.sql(f"CREATE EVENT SESSION w ON SERVER ADD EVENT sqlserver.{event} ADD TARGET package0.{target} {options}")
        self.sql("ALTER EVENT SESSION w ON SERVER STATE = START")

    def ring_buffer(self):
        return ElementTree.fromstring(self.value("SELECT target_data FROM sys.dm_xe_session_targets"))

    def events(self, *fields):
        def value(event, field):
            text = event.findtext(f"*[@name='{field}']/value")
            return int(text) if text.isdigit() else text

        return [tuple(value(event, field) for field in fields) for event in self.ring_buffer()]


@pytest.fixture(name="make_shop")
def shop_factory():
    with ExitStack() as stack:

        def make(enable="EXEC sys.sp_cdc_enable_db", **options):
            return Shop(stack.enter_context(Simulator(**{"start_time": NOON, **options})), enable=enable)

        yield make
