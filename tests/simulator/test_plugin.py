"""The fixtures, as a user's own test run meets them."""

import re
import subprocess
import sys
from pathlib import Path

MANUAL = Path(__file__).parents[2] / "docs" / "testing.md"
MARKED = """
import os, pytest

@pytest.mark.cdc_simulator(version=2019)
@pytest.mark.cdc_database(conn_id="shop", name="my shop")
def test_markers(cdc_simulator, cdc_database):
    assert os.environ["AIRFLOW_CONN_SHOP"] == cdc_simulator.connection_uri("my shop")
    assert cdc_database.execute("SELECT DB_NAME(), SUBSTRING(@@VERSION, 22, 4)") == [("my shop", "2019")]
"""


def test_the_manuals_example_passes_in_a_project_of_its_own(tmp_path):
    example = re.search(r"```python\n(.*?cdc_database.*?)```", MANUAL.read_text(), re.DOTALL)[1]
    (tmp_path / "test_example.py").write_text(example + MARKED)
    run = subprocess.run(
        [sys.executable, "-m", "pytest", "--strict-markers"], cwd=tmp_path, capture_output=True, text=True
    )
    assert "2 passed" in run.stdout, run.stdout + run.stderr


def test_the_plugin_loads_without_the_testing_extra():
    code = """if True:
        import sys
        sys.modules.update(dict.fromkeys(["duckdb", "sqlglot", "trustme", "pyarrow", "airflow"]))
        from airflow_provider_cdc.testing import plugin
        print("loaded")
        plugin.testing.Simulator"""
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert run.stdout == "loaded\n"
    assert "airflow-provider-cdc[testing]" in run.stderr
