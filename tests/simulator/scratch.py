"""A scratch database on a simulator whose capture runs only when a test says so."""

from contextlib import ExitStack

import pytest

from airflow_provider_cdc.testing import Simulator
from airflow_provider_cdc.testing.contract import SqlError

ORDER = "ORDER BY __$start_lsn, __$command_id, __$seqval, __$operation"
WINDOW = "sys.fn_cdc_get_min_lsn('dbo_t'), sys.fn_cdc_get_max_lsn()"


class Connection:
    def __init__(self, scratch, session):
        self.scratch, self.sim, self.session = scratch, scratch.sim, session

    def __call__(self, sql):
        return self.session.execute(sql)

    def value(self, sql):
        ((value,),) = self(sql if sql.startswith("SELECT") else f"SELECT {sql}")
        return value

    def error(self, sql):
        with pytest.raises(SqlError) as raised:
            self(sql)
        return raised.value.message.number

    def another(self, login="sa", password="simulator"):
        return self.scratch.connect(login, password)

    def reader(self):
        self("CREATE LOGIN reader WITH PASSWORD = 'p' CREATE USER reader FOR LOGIN reader")
        return self.another("reader", "p")

    def track(self, columns="id int PRIMARY KEY, v varchar(20)", rows="", options=""):
        self(f"EXEC sys.sp_cdc_enable_db CREATE TABLE t ({columns})" + (rows and f" INSERT t VALUES {rows}"))
        self(f"EXEC sys.sp_cdc_enable_table 'dbo', 't', @role_name = NULL{options and ', '}{options}")

    def changes(self, columns, instance="dbo_t"):
        return self(f"EXEC sys.sp_cdc_scan SELECT __$operation, {columns} FROM cdc.{instance}_CT {ORDER}")

    def net(self, option="all", columns="id, v"):
        function = f"cdc.fn_cdc_get_net_changes_dbo_t({WINDOW}, '{option}')"
        return self(f"EXEC sys.sp_cdc_scan SELECT __$operation, {columns} FROM {function} ORDER BY id")


class Scratch(ExitStack):
    def __init__(self, **options):
        super().__init__()
        self.sim = self.enter_context(Simulator(agent=False, **options))
        self.sim.execute("CREATE DATABASE d")

    def connect(self, login="sa", password="simulator"):
        return Connection(self, self.enter_context(self.sim.session("d", login, password)))


@pytest.fixture(name="db")
def db_fixture():
    with Scratch() as scratch:
        yield scratch.connect()
