"""What the provider takes for granted. These tell most on a real server; see docs/real-server.md."""

import time

import pytest
import tenacity

from airflow_provider_cdc.exceptions import ServerError
from airflow_provider_cdc.lsn import Lsn
from airflow_provider_cdc.pipeline.server import Server
from airflow_provider_cdc.sensors import CdcCleanupSensor
from airflow_provider_cdc.sqlserver.statement import Statement
from airflow_provider_cdc.sqlserver.timeline import utc_now
from tests.support.watching import poke, track


@pytest.mark.parametrize("text", ["0x0000002A00000D35FFFF", "0x0000002AFFFFFFFFFFFF"])
def test_the_server_carries_between_the_fields_of_an_lsn(db, text):
    lsn = Lsn(text)
    neighbours = f"SELECT sys.fn_cdc_increment_lsn({lsn}), sys.fn_cdc_decrement_lsn({lsn.next()})"
    assert track(db, "t").sql(neighbours) == [(bytes(lsn.next()), bytes(lsn))]


def test_a_change_table_is_clustered_in_the_order_that_is_read(db):
    assert track(db, "t").sql(
        "SELECT c.name FROM sys.index_columns AS k "
        "JOIN sys.columns AS c ON c.object_id = k.object_id AND c.column_id = k.column_id "
        "WHERE k.object_id = OBJECT_ID(N'cdc.dbo_t_CT') AND k.index_id = 1 ORDER BY k.key_ordinal"
    ) == [("__$start_lsn",), ("__$command_id",), ("__$seqval",), ("__$operation",)]


def test_an_empty_scan_is_dated_by_its_latest_repeat(db):
    track(db, "t")
    ends = []
    for _ in range(3):
        time.sleep(0.05)  # more than datetime's rounding
        db.scan()
        with db.hook().connect() as client:
            ends.append(max(scan.end_time for scan in Server(client).scans if scan.found_nothing))
    assert ends[0] < ends[1] < ends[2]


def test_agent_refuses_to_stop_an_idle_job_with_error_22022(db):
    with track(db, "t").hook().connect() as client, pytest.raises(ServerError, match="not currently running") as raised:
        client.run(Statement.call("sys.sp_cdc_stop_job", job_type="capture"))
    assert raised.value.number == 22022


def test_agents_history_shows_the_end_of_a_cleanup_that_spares_new_rows(db):
    track(db, "t", rows=2)
    until = tenacity.Retrying(
        retry=tenacity.retry_if_not_result(bool), wait=tenacity.wait_fixed(0.5), stop=tenacity.stop_after_delay(60)
    )
    until(poke, db, CdcCleanupSensor, until="idle")  # enabling the first table may have started a run
    with db.hook().connect() as client:
        since = utc_now(client)
    db.hook().control_job("start", "cleanup")
    assert until(poke, db, CdcCleanupSensor, since=since)["evidence"] == "job"
    assert db.sql("SELECT COUNT(*) FROM cdc.dbo_t_CT") == [(2,)]
