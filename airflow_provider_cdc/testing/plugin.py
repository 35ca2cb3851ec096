"""pytest fixtures for testing a CDC DAG against the simulator."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pytest

from airflow_provider_cdc import testing

if TYPE_CHECKING:
    from airflow_provider_cdc.testing import Simulator


@dataclass(frozen=True)
class CdcDatabase:
    simulator: Simulator
    name: str
    conn_id: str

    def execute(self, sql: str) -> list[tuple[Any, ...]]:
        """Run a batch and return its last result. Capture has caught up with it on return."""
        rows = self.simulator.execute(sql, database=self.name)
        self.simulator.capture()
        return rows


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "cdc_simulator(**arguments): arguments for this test's Simulator")
    config.addinivalue_line("markers", "cdc_database(conn_id, name): the Airflow connection and the database to make")


@pytest.fixture
def cdc_simulator(request: pytest.FixtureRequest) -> Iterator[Simulator]:
    """A simulator of this test's own."""
    marker = request.node.get_closest_marker("cdc_simulator", pytest.mark.cdc_simulator.mark)
    with testing.Simulator(*marker.args, **marker.kwargs) as simulator:
        yield simulator


@pytest.fixture
def cdc_database(
    request: pytest.FixtureRequest, cdc_simulator: Simulator, monkeypatch: pytest.MonkeyPatch
) -> CdcDatabase:
    """An empty database on ``cdc_simulator``, and an Airflow connection to it (``mssql_default`` unless marked)."""

    def create(conn_id: str = "mssql_default", name: str = "test") -> CdcDatabase:
        cdc_simulator.execute(f"CREATE DATABASE [{name.replace(']', ']]')}]")
        monkeypatch.setenv(f"AIRFLOW_CONN_{conn_id.upper()}", cdc_simulator.connection_uri(name))
        return CdcDatabase(cdc_simulator, name, conn_id)

    marker = request.node.get_closest_marker("cdc_database", pytest.mark.cdc_database.mark)
    return create(*marker.args, **marker.kwargs)
