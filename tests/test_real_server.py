"""The suite's real-server mode, with a simulator in another process standing in for the server."""

import os
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from tests.support.real_server import execute

OUTCOMES = {
    "test_enable.py::test_disabling_is_safe_to_repeat_and_never_implied": "passed",
    "extract/test_snapshots.py::test_chunks_follow_a_composite_key_in_both_directions[1]": "passed",  # a series
    "extract/test_schema_changes.py::test_wider_types_need_no_snapshot": "passed",  # capture waits for a scan
    "extract/test_types.py::test_any_identifier_works_through_every_driver[pyodbc]": "passed",
    "extract/test_types.py::test_a_value_of_100_mb_arrives_whole[pymssql]": "skipped",  # sp_configure
    "extract/test_first_pipeline.py::test_two_grants_are_enough[pymssql]": "skipped",  # a login
    "extract/test_loss.py::test_a_deadlock_is_retried_within_the_run[pymssql]": "skipped",  # a fault
    "extract/test_loss.py::test_a_quiet_database_outlasts_the_retention": "skipped",  # an option
    "watching/test_events.py::test_an_awkward_name_is_only_a_name": "skipped",  # an operator's event session
}
TRACES = [
    "SELECT name FROM sys.databases",
    "SELECT name FROM sys.server_event_sessions",
    "SELECT name FROM msdb.dbo.sysjobs",
    "SELECT name, CAST(value_in_use AS int) FROM sys.configurations",
]


@pytest.fixture
def server(monkeypatch):
    command = [sys.executable, "-m", "airflow_provider_cdc.testing", "--version", "2019"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            monkeypatch.setenv("CDC_TEST_MSSQL_URI", process.stdout.readline().strip())
            monkeypatch.setenv("CDC_TEST_MSSQL_TIMEZONE", "UTC")
            yield
        finally:
            process.terminate()


def test_tests_run_or_skip_on_another_server_and_leave_nothing_there(server, tmp_path):
    before = list(map(execute, TRACES))
    report, tests = tmp_path / "report.xml", [Path(__file__).parent / name for name in OUTCOMES]
    command = [sys.executable, "-m", "pytest", f"--junitxml={report}", f"--basetemp={tmp_path / 'run'}", *tests]
    subprocess.run(command, env=os.environ | {"PYTEST_ADDOPTS": "-p no:cacheprovider"}, check=True)
    outcomes = {
        case.get("name"): "passed" if case.find("skipped") is None else "skipped"
        for case in ElementTree.parse(report).iter("testcase")
    }
    assert outcomes == {name.partition("::")[2]: outcome for name, outcome in OUTCOMES.items()}
    assert list(map(execute, TRACES)) == before
    assert execute("SELECT * FROM msdb.dbo.cdc_jobs") == []  # the table comes with the first job, so tests ran here
