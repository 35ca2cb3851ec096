"""Scratch databases on the server that CDC_TEST_MSSQL_URI names."""

import os
import re
import uuid
from contextlib import closing, contextmanager, suppress

import mssql_python
import pytest
import tenacity
from airflow.models import Connection

from airflow_provider_cdc.hooks import CdcHook
from airflow_provider_cdc.hooks.connections import source_for
from airflow_provider_cdc.pipeline.server import Server
from tests.support.database import SCAN, Database

SERVER_WIDE = re.compile(r"(?i)\b(LOGIN|sp_configure|EVENT SESSION|BACKUP|RESTORE)\b")
SERIES = re.compile(r"GENERATE_SERIES\((\d+), (\d+)\)")
SCAN_IS_RUNNING = 22903
PATIENCE = {"wait": tenacity.wait_exponential(multiplier=0.05, max=1), "stop": tenacity.stop_after_delay(60)}


def needs_simulator(*_, **__):
    pytest.skip("It needs the simulator, and CDC_TEST_MSSQL_URI is set.")


def server_connection():
    return Connection(conn_id="real_server", uri=os.environ["CDC_TEST_MSSQL_URI"])


def execute(batch, database="master"):
    """Runs a batch on a connection of its own, and returns the rows of its last result."""
    # GENERATE_SERIES came with SQL Server 2022.
    batch = SERIES.sub(lambda m: f"OPENJSON('{list(range(int(m[1]), int(m[2]) + 1))}') WITH (value int '$')", batch)
    with closing(source_for(server_connection(), database, None, {}).open()) as driver:
        cursor, rows = driver.cursor, []
        cursor.execute(batch)
        while True:
            rows = list(map(tuple, cursor.fetchall())) if cursor.description else rows
            if not cursor.nextset():
                return rows


@contextmanager
def scratch_database(name, feed_path, monkeypatch, driver):
    for method in ("manage_event_session", "get_cleanup_events", "get_scan_events"):  # sessions are server-wide
        monkeypatch.setattr(CdcHook, method, needs_simulator)
    name = f"cdc_test_{uuid.uuid4().hex[:12]}_{name}"
    execute(f"CREATE DATABASE {name}")
    try:
        yield RealDatabase(name, feed_path, monkeypatch.setenv, driver)
    finally:  # its jobs go with it
        execute(f"ALTER DATABASE {name} SET SINGLE_USER WITH ROLLBACK IMMEDIATE; DROP DATABASE {name}")


class RealDatabase(Database):
    def __init__(self, name, feed_path, setenv, driver):
        self.name, self.feed_path, self._setenv, self._stopped_job = name, feed_path, setenv, None
        given = server_connection()
        extra = given.extra_dejson
        if driver == "pyodbc":
            extra = {"TrustServerCertificate": "yes" if extra.get("encryption") else "no"}
        fields = {field: getattr(given, field) for field in ("host", "port", "login", "password")}
        self.arguments = self._register(driver, **fields, extra=extra)
        if zone := os.environ.get("CDC_TEST_MSSQL_TIMEZONE"):
            self.arguments["hook_params"]["server_timezone"] = zone

    @property
    def sim(self):
        """Also stops ``connection``: another login would be server-wide, and a wrong password could lock this one."""
        needs_simulator()

    def sql(self, *batches):
        if any(map(SERVER_WIDE.search, batches)):
            needs_simulator()
        return [execute(batch, self.name) for batch in batches][-1]

    def enable(self, *tables, **options):
        """Stops the capture job that the first table starts, so that capture moves only on ``scan``."""
        result = super().enable(*tables, **options)
        with self.hook().connect() as client:
            job = result["created"] and not options.get("dry_run") and Server(client).job("capture")
            if job and job.job_id != self._stopped_job:
                _wait_for_start(Server(client))
                self.hook().control_job("stop")
                self._stopped_job = job.job_id
        return result

    @tenacity.retry(
        retry=tenacity.retry_if_exception(lambda error: _number(error) == SCAN_IS_RUNNING), reraise=True, **PATIENCE
    )
    def scan(self):
        """A capture job that a DAG or plain SQL has started holds the log for good, so it is stopped."""
        try:
            self.sql(SCAN)
        except mssql_python.Error as error:
            if _number(error) == SCAN_IS_RUNNING:
                with suppress(mssql_python.Error):  # Agent refuses once the job is stopping
                    self.sql("EXEC sys.sp_cdc_stop_job")
            raise

    capture = scan


@tenacity.retry(retry=tenacity.retry_if_exception_type(AssertionError), reraise=True, **PATIENCE)
def _wait_for_start(server):
    # Agent refuses to stop a job that it has yet to start.
    assert server.activity("capture").started, "The capture job has not started. Is SQL Server Agent running?"


def _number(error):
    return getattr(error, "native_error", None)
