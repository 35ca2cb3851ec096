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
from dataclasses import dataclass

import psutil
import pyarrow.compute as pc
import pyarrow.parquet as pq

RUNS = int(os.environ.get("CDC_BENCH_RUNS", 3))


@dataclass(frozen=True)
class Timing:
    seconds: float  # the median
    peak_mb: float  # above the process after its imports, reading processes included
    server_share: float  # the simulator's CPU time, as a share of ``seconds``


def timed(way, expected, **arguments):
    """
    ``way`` gets an empty folder. It returns its Parquet files or its totals, which must equal ``expected``.

    If it returns a function, only that is timed. A first run is not counted: it fills the simulator's cache.
    """
    command = [sys.executable, "-W", "ignore", "-m", __name__, way, json.dumps([expected, arguments])]
    output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    return Timing(**json.loads(output.splitlines()[-1]))


def _totals(result):
    if not (isinstance(result, list) and all(isinstance(item, str) for item in result)):
        return result
    numbers = [pq.read_table(file, columns=["n"])["n"] for file in result]
    return [sum(map(len, numbers)), sum(pc.sum(column).as_py() or 0 for column in numbers)]


def _peak_mb():
    return sum(resource.getrusage(who).ru_maxrss for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)) / 1024


def _main(way, expected, arguments):
    module, name = way.split(".")
    function = getattr(importlib.import_module(f"{__package__}.{module}"), name)
    server = psutil.Process(int(os.environ["SIMULATOR_PID"]))
    idle, runs = _peak_mb(), []
    for _ in range(1 + RUNS):
        with tempfile.TemporaryDirectory() as folder:
            result = lambda: function(folder, **arguments)  # noqa: E731
            while callable(result):
                busy, start = sum(server.cpu_times()[:2]), time.perf_counter()
                result = result()
                measured = time.perf_counter() - start, sum(server.cpu_times()[:2]) - busy
            runs.append(measured)
            if (totals := _totals(result)) != expected:
                sys.exit(f"{way} gave {totals}, not {expected}")
    seconds, busy = (statistics.median(column) for column in zip(*runs[1:], strict=True))
    print(json.dumps({"seconds": seconds, "peak_mb": _peak_mb() - idle, "server_share": busy / seconds}))


if __name__ == "__main__":
    _main(sys.argv[1], *json.loads(sys.argv[2]))
