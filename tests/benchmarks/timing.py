"""Times one way in a process of its own, so that its peak memory is its own."""

import importlib
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass

import psutil
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tests.benchmarks.source import Server

RUNS = int(os.environ.get("CDC_BENCH_RUNS", 3))


@dataclass(frozen=True)
class Timing:
    seconds: float  # the median
    peak_mb: float | None = None  # above the process after its imports, reading processes included
    server_share: float | None = None  # the simulator's CPU time, as a share of ``seconds``


@dataclass(frozen=True)
class Check:
    """Gives a way's totals once the clock has stopped."""

    totals: Callable


def server_of_this_run():
    return Server(os.environ["AIRFLOW_CONN_BENCH"], int(os.environ["SIMULATOR_PID"]))


def timed(way, expected, runs=RUNS, warm_up=True, **arguments):
    """
    ``way`` gets an empty folder. It returns its Parquet files or its totals, which must equal ``expected``.

    If it returns a function, only that is timed. The warm-up is not counted: it fills the simulator's cache.
    """
    command = [sys.executable, "-W", "ignore", "-m", __name__, way, json.dumps([expected, runs, warm_up, arguments])]
    output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    return Timing(**json.loads(output.splitlines()[-1]))


def _totals(result):
    if isinstance(result, Check):
        return result.totals()
    if not (isinstance(result, list) and all(isinstance(item, str) for item in result)):
        return result
    numbers = [pq.read_table(file, columns=["n"])["n"] for file in result]
    return [sum(map(len, numbers)), sum(pc.sum(column).as_py() or 0 for column in numbers)]


def _peak_mb():
    return sum(resource.getrusage(who).ru_maxrss for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)) / 1024


def _main(way, expected, count, warm_up, arguments):
    import airflow_provider_cdc.hooks
    import airflow_provider_cdc.operators
    import airflow_provider_cdc.pipeline.extract  # noqa: F401 - like pandas, imported before the clock starts

    module, name = way.split(".")
    function = getattr(importlib.import_module(f"{__package__}.{module}"), name)
    server = psutil.Process(server_of_this_run().pid)
    idle, runs = _peak_mb(), []
    for _ in range(warm_up + count):
        with tempfile.TemporaryDirectory() as folder:
            result = lambda: function(folder, **arguments)  # noqa: E731
            while callable(result):
                busy, start = sum(server.cpu_times()[:2]), time.perf_counter()
                result = result()
                measured = time.perf_counter() - start, sum(server.cpu_times()[:2]) - busy
            runs.append(measured)
            if (totals := _totals(result)) != expected:
                sys.exit(f"{way} gave {totals}, not {expected}")
    seconds, busy = (statistics.median(column) for column in zip(*runs[warm_up:], strict=True))
    print(json.dumps({"seconds": seconds, "peak_mb": _peak_mb() - idle, "server_share": busy / seconds}))


if __name__ == "__main__":
    _main(sys.argv[1], *json.loads(sys.argv[2]))
