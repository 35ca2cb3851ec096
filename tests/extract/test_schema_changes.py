from decimal import Decimal

import pytest

from airflow_provider_cdc.exceptions import SchemaChangeError
from airflow_provider_cdc.feed import admin
from airflow_provider_cdc.operators import CdcDisableOperator
from airflow_provider_cdc.tables import Table


def kinds(db):
    return [batch.kind for batch in db.feed.batches("t")]


def test_an_uncaptured_column_is_reported_on_every_run_or_stops_it(db, caplog):
    db.start(rows="(1, 'a')")
    db.change("ALTER TABLE t ADD w int", "INSERT t VALUES (2, 'b', 5)")
    with pytest.raises(SchemaChangeError, match=r"does not capture: w.*evolve=True"):
        db.extract(on_schema_change="fail")
    for _ in range(2):
        caplog.clear()
        db.extract()
        assert "does not capture: w" in caplog.text
    assert db.feed_rows() == [(1, "a"), (2, "b")]


@pytest.mark.parametrize("mode", ["net", "all"])
def test_evolving_captures_a_new_column_and_drops_the_old_instance_last(db, mode):
    evolve = {"evolve": True, "feeds": [str(db.feed_path)]}
    db.start(rows="(1, 'a')", mode=mode)
    db.change("ALTER TABLE t ADD w int", "UPDATE t SET w = 7", "INSERT t VALUES (2, 'b', 8)")
    assert db.enable(**evolve)["created"] == ["dbo_t_v2"]
    db.change("UPDATE t SET w = 9 WHERE id = 2")
    assert db.enable(**evolve)["dropped"] == []
    db.extract(mode=mode)
    assert db.feed_rows() == [(1, "a", 7), (2, "b", 9)]
    if mode == "all":
        changes = [r["_cdc_op"] for b in db.feed.batches("t") if b.kind == "all" for r in b.to_arrow().to_pylist()]
        assert changes == ["insert", "before_update", "update"]
    assert [b.reason for b in db.feed.batches("t") if b.reason] == ["first run", "column w was added"]
    assert db.enable(**evolve)["dropped"] == ["dbo_t"]
    db.change("DELETE t WHERE id = 1")
    db.extract(mode=mode)
    assert db.feed_rows() == [(2, "b", 9)]


def test_a_new_column_never_gets_past_a_list_of_columns(db):
    table = Table("t", columns=["V"])
    db.start(rows="(1, 'a')", tables=table)
    db.sql("ALTER TABLE t ADD secret int")
    db.enable(evolve=True)
    db.change("INSERT t VALUES (2, 'b', 1)")
    db.sim.statements.clear()
    db.extract(table, on_schema_change="fail")
    assert db.feed_rows() == [(1, "a"), (2, "b")]
    assert kinds(db).count("snapshot") == 1
    assert not any("secret" in statement for statement in db.sim.statements)


def test_a_second_instance_with_the_same_columns_takes_over_without_a_snapshot(db):
    db.start(mode="all")
    db.sql("INSERT t VALUES (1, 'a')")
    db.enable(capture_instance="next")
    db.change("INSERT t VALUES (2, 'b')")
    db.extract(mode="all")
    db.run(CdcDisableOperator, tables=Table("t", capture_instance="dbo_t"))
    db.change("INSERT t VALUES (3, 'c')")
    db.extract(mode="all")
    assert [(b.kind, b.rows) for b in db.feed.batches("t")] == [("snapshot", 0), *[("all", 1)] * 3]


def test_someone_elses_narrower_instance_is_left_alone(db):
    db.start()
    db.enable(capture_instance="narrow", captured_column_list="id")
    db.change("INSERT t VALUES (1, 'a')")
    db.extract()
    assert db.feed_rows() == [(1, "a")]


def test_a_dropped_column_leaves_the_table_and_a_namesake_is_not_it(db):
    db.start(rows="(1, 'a')")
    db.change("ALTER TABLE t DROP COLUMN v", "ALTER TABLE t ADD v int", "INSERT t VALUES (2, 5)")
    db.extract()
    assert db.feed_rows() == [(1,), (2,)]
    assert db.feed.batches("t")[0].to_arrow()["v"].to_pylist() == ["a"]


def test_wider_types_need_no_snapshot(db):
    db.start("id int PRIMARY KEY, n int, at datetime2(3)", "(1, 1, '2024-01-01')")
    db.sql("ALTER TABLE t ALTER COLUMN n bigint", "ALTER TABLE t ALTER COLUMN at datetime2(7)")
    db.sql("INSERT t VALUES (2, 5000000000, '2024-01-01 00:00:00.0000001')")
    assert db.extract()["rows"] == 0
    db.scan()
    db.extract()
    assert kinds(db) == ["snapshot", "net"]
    assert db.feed.read_table("t").select(["n", "at__ns"]).to_pydict() == {"n": [1, 5000000000], "at__ns": [0, 100]}


@pytest.mark.parametrize("types", [["decimal(10, 2)"], ["decimal(10, 2)", "decimal(10, 4)"]])
def test_a_type_change_that_rewrites_values_takes_a_snapshot(db, types):
    db.start("id int PRIMARY KEY, v decimal(10, 4)", "(1, 1.2345)")
    db.change(*(f"ALTER TABLE t ALTER COLUMN v {kind}" for kind in types))
    with pytest.raises(SchemaChangeError, match="has changed"):
        db.extract(on_schema_change="fail")
    db.extract()
    assert db.feed_rows() == [(1, Decimal("1.23"))]


def test_a_column_retyped_during_the_read_is_planned_again(db):
    db.start("id int PRIMARY KEY, v int")
    db.change("INSERT t VALUES (1, 5)")
    db.sim.faults.call(r"\[__\$command_id\]", lambda: db.change("ALTER TABLE t ALTER COLUMN v varchar(9)"))
    db.extract()
    assert db.feed_rows() == [(1, "5")]


@pytest.mark.parametrize("tables", ["t", "renamed", "dbo.*"])
def test_a_renamed_table_continues_under_either_name(db, tables):
    db.start(rows="(1, 'a')")
    db.change("EXEC sp_rename 't', 'renamed'", "INSERT renamed VALUES (2, 'b')")
    db.extract(tables)
    db.extract(tables)
    assert (db.feed.tables(), kinds(db)) == (["dbo.t"], ["snapshot", "net"])
    assert db.feed_rows("renamed") == [(1, "a"), (2, "b")]


def test_a_reload_and_a_new_instance_are_both_served_in_one_run(db):
    db.start(rows="(1, 'a')")
    db.sql("ALTER TABLE t ADD w int")
    db.enable(evolve=True)
    db.change("UPDATE t SET w = 7")
    admin.reload(db.feed, "t")
    db.extract()
    assert db.feed_rows() == [(1, "a", 7)]
