import json
import os
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from airflow.providers.common.compat.sdk import AirflowFailException

from airflow_provider_cdc import exceptions as errors
from airflow_provider_cdc.lsn import Lsn
from airflow_provider_cdc.operators import CdcExportOperator
from airflow_provider_cdc.sqlserver import functions
from airflow_provider_cdc.tables import Table
from tests.support.dags import load_dag, run_dag
from tests.support.feeds import contents

CLOCKS_GO_BACK = datetime(2026, 11, 1, 9, tzinfo=UTC)  # 02:00 becomes 01:00 in US Pacific time
CLOCKS_GO_FORWARD = datetime(2026, 3, 8, 10, tzinfo=UTC)
READ = "fn_cdc_get_all_changes"
THREE_COMMITS = [f"INSERT t VALUES ({n}, 'a')" for n in (1, 2, 3)]


def folder(db):
    return db.feed_path.with_name("export")


def export(db, start="earliest", end="latest", **options):
    return db.run(CdcExportOperator, **{"tables": "t", "path": str(folder(db)), "start": start, "end": end, **options})


def exported(db, *window, columns=("id",), **options):
    file = export(db, *window, **options)["tables"]["dbo.t"]["file"]
    return [
        row if len(row) > 1 else row[0]
        for row in zip(*pq.read_table(file).select(columns).to_pydict().values(), strict=True)
    ]


def test_both_lsns_are_included_and_an_empty_window_replaces_the_file(db):
    db.start()
    db.change(*THREE_COMMITS)
    first, second, third = map(Lsn, exported(db, columns=["_cdc_lsn"]))
    assert exported(db, str(first), bytes(second)) == [1, 2]
    assert exported(db, second.next(), " Latest") == [3]
    assert exported(db, third.next(), third) == []
    assert list(contents(folder(db))) == ["dbo.t.parquet"]


def test_filters_on_operation_and_changed_columns(db):
    db.start("id int PRIMARY KEY, v int, n int", "(1, 0, 0), (2, 0, 0), (3, 0, 0)")
    db.change("UPDATE t SET v = 1 WHERE id = 1", "UPDATE t SET n = 1 WHERE id = 2", "DELETE t WHERE id = 3")
    assert exported(db, operations="Delete, insert") == [3]
    assert exported(db, changed_columns=["[N]"]) == [2, 3]
    assert exported(db, row_filter="all update old", operations="['update']", changed_columns="v") == [1, 1]
    assert exported(db, mode="net", row_filter="all with mask", changed_columns="n") == [2, 3]
    assert exported(db, mode="net", row_filter="all with merge", operations="upsert") == [1, 2]


def test_json_lines_are_exact_and_each_table_has_a_file(db):
    db.sql("CREATE TABLE [a.b/c] (id int PRIMARY KEY)", "CREATE TABLE untracked (id int)")
    db.enable("[a.b/c]")
    db.start("id bigint PRIMARY KEY, price money, at datetime2(7), b varbinary(2), v nvarchar(9), hidden int")
    db.change("INSERT t VALUES (9223372036854775807, 0.0001, '9999-12-31 23:59:59.9999999', 0x00FF, N'é\n', 1)")
    summary = export(db, tables=["*", Table("t", exclude_columns="hidden")], format="JSONL")
    assert sorted(contents(folder(db))) == ["dbo.a%2Eb%2Fc.jsonl", "dbo.t.jsonl"]
    row = json.loads(Path(summary["tables"]["dbo.t"]["file"]).read_text())
    assert dict(list(row.items())[:8]) == {
        "id": 2**63 - 1,
        "price": "0.0001",
        "at": "9999-12-31T23:59:59.999999",
        "at__ns": 900,
        "b": "AP8=",
        "v": "é\n",
        "_cdc_op": "insert",
        "_cdc_lsn": summary["tables"]["dbo.t"]["to_lsn"],
    }
    assert row["_cdc_commit_time"].endswith("Z")


@pytest.mark.parametrize("change", [CLOCKS_GO_BACK, CLOCKS_GO_FORWARD])
@pytest.mark.parametrize("promptly", [True, False])
def test_adjacent_intervals_neither_overlap_nor_leave_a_gap(make_db, change, promptly):
    edges = [change + timedelta(minutes=minutes) for minutes in range(-90, 91, 30)]
    db = make_db(timezone="Pacific Standard Time", start_time=edges[0] - timedelta(minutes=5))
    db.start()
    found = []
    for number, window in enumerate(pairwise(edges)):
        for row in range(3):
            db.sim.advance(timedelta(minutes=10))
            db.change(f"INSERT t VALUES ({number * 3 + row}, 'a')")
        if promptly and number:
            found.append(exported(db, edges[number - 1], window[0]))
    db.sim.advance(timedelta(minutes=10))
    db.scan()
    found += [exported(db, *window) for window in list(pairwise(edges))[len(found) :]]
    assert found == [[n, n + 1, n + 2] for n in range(0, 18, 3)]


def test_a_commit_on_the_edge_belongs_to_the_later_interval_whatever_the_order_of_stamps(db):
    db.start()
    db.sim.advance(timedelta(minutes=1))
    db.change(*THREE_COMMITS)
    lsns, edge = (
        exported(db, columns=["_cdc_lsn"]),
        exported(db, columns=["_cdc_commit_time"])[0].replace(microsecond=0),
    )
    for lsn, milliseconds in zip(lsns, (-10, 0, -3), strict=True):
        stamp = (edge + timedelta(milliseconds=milliseconds)).strftime("%Y-%m-%dT%H:%M:%S.%f")[:-3]
        db.sql(f"UPDATE cdc.lsn_time_mapping SET tran_end_time = '{stamp}' WHERE start_lsn = 0x{lsn.hex()}")
    assert (exported(db, "earliest", edge), exported(db, edge, "latest")) == ([1], [2, 3])


def test_times_are_found_when_other_tables_fill_the_timeline(db, monkeypatch):
    monkeypatch.setattr(functions, "_COMMITS_AT_ONCE", 2)
    db.sql("CREATE TABLE u (id int)")
    db.enable("u")
    db.start()
    db.change(*(f"{commit}; INSERT u VALUES (1); INSERT u VALUES (2)" for commit in THREE_COMMITS))
    found = exported(db, columns=["_cdc_lsn", "_cdc_commit_time"])
    assert [time for _, time in found] == [db.hook().map_lsn_to_time(lsn) for lsn, _ in found]


def test_a_window_waits_for_capture_but_not_for_a_change(make_db):
    db = make_db(start_time=(began := datetime(2027, 1, 1, tzinfo=UTC)))
    db.start()
    db.sim.advance(timedelta(seconds=30))
    db.sql("INSERT t VALUES (1, 'a')")
    db.sim.advance(timedelta(seconds=60))
    window = began + timedelta(seconds=20), began + timedelta(seconds=80)
    for end in (window[1], db.hook().get_max_lsn().next()):
        with pytest.raises(errors.CaptureBehindError, match="CdcCaptureSensor") as raised:
            export(db, window[0], end)
        assert not isinstance(raised.value, AirflowFailException)
    assert not folder(db).exists()
    db.scan()
    db.scan()
    assert exported(db, *window) == [1]


@pytest.mark.parametrize("moment", ["before the plan", "during the plan", "before the read", "during the read"])
@pytest.mark.parametrize("by", ["_cdc_lsn", "_cdc_commit_time"])
def test_a_window_that_cleanup_has_cut_is_refused_and_the_old_file_stays(db, moment, by):
    db.start()
    for commit in THREE_COMMITS:
        db.sim.advance(timedelta(seconds=5))
        db.change(commit)
    start, before = exported(db, columns=[by])[0], contents(folder(db))
    if moment == "before the plan":
        db.purge()
    elif moment == "during the plan":
        db.sim.faults.call("is_descending_key", db.purge)
    else:
        db.sim.faults.call(READ, db.purge, after_rows=1 if moment == "during the read" else None)
    with pytest.raises(errors.RetentionGapError, match="holds changes only from") as raised:
        export(db, start)
    assert isinstance(raised.value, AirflowFailException)
    assert contents(folder(db)) == before


def test_a_start_in_a_repeated_hour_that_cleanup_has_cut_is_refused(make_db):
    db = make_db(timezone="Pacific Standard Time", start_time=CLOCKS_GO_BACK - timedelta(minutes=10))
    db.start()
    db.sim.advance(timedelta(minutes=20))
    db.change(*THREE_COMMITS)
    db.purge()
    db.sim.advance(timedelta(hours=3))
    with pytest.raises(errors.RetentionGapError):
        export(db, CLOCKS_GO_BACK)


def test_a_broken_read_of_one_table_leaves_no_file_of_any(db):
    db.sql("CREATE TABLE a (id int PRIMARY KEY)")
    db.enable("a")
    db.start()
    db.change("INSERT a VALUES (1)", *THREE_COMMITS)
    db.sim.faults.disconnect(f"{READ}_dbo_t", after_rows=2)
    with pytest.raises(errors.ServerError):
        export(db, tables="a, t")
    assert not folder(db).exists()
    assert export(db, tables="a, t")["rows"] == 4


def test_bad_arguments_say_what_to_give(db):
    db.sql("CREATE TABLE heap (n int)")
    db.enable("heap")
    db.start()
    for options, message in [
        ({"end": None}, "both start and end"),
        ({"start": None, "end": None}, "CronDataIntervalTimetable"),
        ({"start": "2027-01-01 10:00"}, "no time zone"),
        ({"start": "2027-01-02Z", "end": "2027-01-01Z"}, "is after its end"),
        ({"start": "2020-01-01Z"}, "CDC was enabled later"),
        ({"end": "now"}, "'latest'"),
        ({"format": "csv"}, "'parquet', 'jsonl'"),
        ({"path": ""}, "path is empty"),
        ({"row_filter": "all with mask"}, "For all changes"),
        ({"operations": "upsert"}, "operations must be one of"),
        ({"mode": "net", "changed_columns": "v"}, "all with mask"),
        ({"changed_columns": "w"}, "no column 'w'"),
        ({"tables": "heap", "mode": "net"}, "without support for net changes"),
    ]:
        with pytest.raises(AirflowFailException, match=message):
            export(db, **options)
    assert not folder(db).exists()


def test_the_audit_dag_exports_its_data_interval_of_25_hours(make_db, airflow_db, monkeypatch):
    db = make_db(timezone="Pacific Standard Time", start_time=CLOCKS_GO_BACK - timedelta(hours=2, minutes=30))
    monkeypatch.setenv("CDC_AUDIT", str(folder(db)))
    monkeypatch.setenv("AIRFLOW_CONN_SHOP", os.environ[f"AIRFLOW_CONN_{db.arguments['mssql_conn_id'].upper()}"])
    db.sql("CREATE TABLE Orders (id int PRIMARY KEY, Price int, Note int)", "INSERT Orders VALUES (1, 0, 0)")
    db.enable("Orders")
    for price, hours in enumerate((0, 1, 24, 1), 1):  # at 23:30, 00:30, 23:30 and 00:30
        db.sim.advance(timedelta(hours=hours))
        db.change(f"UPDATE Orders SET Price = {price}", f"UPDATE Orders SET Note = {price}")
    states = run_dag(load_dag("audit_export.py"), logical_date=CLOCKS_GO_BACK + timedelta(hours=23))
    assert states == {"captured": "success", "export": "success"}
    lines = map(json.loads, (folder(db) / "2026-11-01" / "dbo.Orders.jsonl").read_text().splitlines())
    changes = [(row["_cdc_op"], row["Price"]) for row in lines]
    assert changes == [("before_update", 1), ("update", 2), ("before_update", 2), ("update", 3)]
