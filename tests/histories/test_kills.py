"""Real SIGKILLs. CDC_KILLS asks for more of them."""

import os
import pickle
import random
import signal
import subprocess
import sys
import time

import pytest

from airflow_provider_cdc.tables import Table

# Forks a fresh extract for each line that it reads, so that a kill does not cost an interpreter's start.
EXTRACTOR = """
import os, pickle, sys
import mssql_python
from airflow_provider_cdc.feed import Feed
from airflow_provider_cdc.pipeline.extract import Extraction, Settings
from airflow_provider_cdc.sqlserver.client import Client

source, path, settings = pickle.loads(bytes.fromhex(input()))
for _ in sys.stdin:
    if not (child := os.fork()):
        Extraction(Client(source), Feed(path), Settings(**settings)).run()
        os._exit(0)
    print(child, flush=True)
    os.waitid(os.P_PID, child, os.WEXITED | os.WNOWAIT)
    input()  # the id stays ours until the test has sent its signal
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
"""


@pytest.mark.timeout(1200)
def test_kills_at_random_moments_lose_and_repeat_nothing(db):
    wanted, chance = int(os.environ.get("CDC_KILLS", 12)), random.Random(0)
    db.start("id int PRIMARY KEY, v int", mode="all")
    job = db.hook().source, str(db.feed_path), {"tables": [Table("t")], "mode": "all", "rows_per_commit": 100}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with subprocess.Popen([sys.executable, "-c", EXTRACTOR], **pipes) as extractor:
        print(pickle.dumps(job).hex(), file=extractor.stdin)
        kills, rows, patience, progress = 0, 0, 0.2, set()
        while kills < wanted:
            db.change(
                *(f"INSERT t SELECT value, 0 FROM GENERATE_SERIES({n + 1}, {n + 100})" for n in (rows, rows + 100))
            )
            rows += 200
            print(file=extractor.stdin)
            child = int(extractor.stdout.readline())
            time.sleep(chance.uniform(0, patience))
            os.kill(child, signal.SIGKILL)
            print(file=extractor.stdin)
            code = int(extractor.stdout.readline())
            assert code in (0, -signal.SIGKILL)
            kills += code != 0
            # Keep the kills spread over a whole run, however fast the machine is.
            patience *= 1.2 if code else 0.6
            progress.add(db.feed.read_table("t").num_rows)
    db.extract(mode="all")
    delivered = [key for batch in db.feed.batches("t") for key in batch.to_arrow()["id"].to_pylist()]
    assert delivered == list(range(1, rows + 1))
    print(f"{kills} kills, {len(progress)} distinct feed states")
