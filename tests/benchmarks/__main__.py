"""python -m tests.benchmarks [GROUP ...]"""

import os
import sys
import tempfile

from airflow_provider_cdc.testing import Simulator
from tests.benchmarks import reading, report

GROUPS = {
    group.__name__: group
    for group in (
        *(reading.million, reading.repeated_keys, reading.small, reading.five_million),
        *(reading.shapes, reading.ten_million),
    )
}

if unknown := set(sys.argv[1:]) - set(GROUPS):
    sys.exit(f"No group {', '.join(unknown)}. There are: {', '.join(GROUPS)}")
with tempfile.TemporaryDirectory() as home:
    os.environ.update(AIRFLOW_HOME=home, AIRFLOW__LOGGING__LOGGING_LEVEL="ERROR")
    with Simulator() as simulator:
        os.environ["ODBC_DRIVER"] = simulator.odbc_driver
    report.header()
    for name in sys.argv[1:] or GROUPS:
        GROUPS[name]()
