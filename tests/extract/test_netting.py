import pytest

from airflow_provider_cdc.exceptions import ConfigurationError
from airflow_provider_cdc.feed import netting
from airflow_provider_cdc.sqlserver import client
from airflow_provider_cdc.tables import Table
from tests.support.feeds import stray_files

UNIQUE_V = "id int PRIMARY KEY, v varchar(20) UNIQUE"


def test_a_deferred_update_nets_to_an_update(db):
    db.start(UNIQUE_V, "(1, 'a'), (2, 'b')")
    db.change("UPDATE t SET v = v + 'x'")
    db.extract()
    assert sorted(db.last_batch("id", "v")) == [("update", 1, "ax"), ("update", 2, "bx")]


def test_a_small_slice_never_splits_a_transaction(db):
    db.start(UNIQUE_V, "(1, 'a'), (2, 'b'), (3, 'c'), (4, 'd'), (5, 'e')", mode="all")
    db.change("UPDATE t SET v = v + 'x'", "DELETE t WHERE id = 1")
    db.extract(mode="all", rows_per_commit=2)
    assert [batch.rows for batch in db.feed.batches("t")] == [5, 10, 1]
    assert db.feed_rows() == db.sql("SELECT * FROM t ORDER BY id")


def test_a_merge_that_assigns_the_key_is_one_update(db):
    db.start(rows="(1, 'a')")
    db.change(
        "MERGE t USING (VALUES (1, 'b')) AS s (id, v) ON t.id = s.id WHEN MATCHED THEN UPDATE SET id = s.id, v = s.v;"
    )
    assert db.sql("SELECT [__$operation] FROM cdc.dbo_t_CT ORDER BY [__$command_id]") == [(1,), (2,)]
    db.extract()
    assert db.last_batch("id", "v") == [("update", 1, "b")]


def test_shifting_every_key_loses_none(db):
    db.start(rows="(1, 'a'), (2, 'b'), (3, 'c')")
    db.change("UPDATE t SET id = id + 1")
    db.extract()
    assert db.feed_rows() == [(2, "a"), (3, "b"), (4, "c")]


def test_a_key_other_than_the_primary_key_removes_its_old_value(db):
    table = Table("t", key="V")
    db.start("id int PRIMARY KEY, v varchar(20) NOT NULL UNIQUE", "(1, 'a')", tables=table)
    db.change("UPDATE t SET v = 'b'")
    db.extract(table)
    assert db.last_batch("v") == [("delete", "a"), ("insert", "b")]


def test_a_key_that_nothing_keeps_unique_is_refused(db):
    with pytest.raises(ConfigurationError, match="no unique index"):
        db.start(rows="(1, 'a')", tables=Table("t", key="v"))


@pytest.mark.parametrize("mode", ["net", "all"])
@pytest.mark.parametrize("new", ["K", "k "])
def test_a_key_change_that_the_collation_ignores_is_a_delete_and_an_insert(db, mode, new):
    db.start("id varchar(8) PRIMARY KEY, v int", "('k', 1)", mode=mode)
    db.change(f"UPDATE t SET id = '{new}'")
    db.extract(mode=mode)
    assert db.feed_rows() == [(new, 1)]
    delta = db.feed.delta("t", after=db.feed.batches("t")[0].commit).to_arrow()
    assert delta["_cdc_op"].to_pylist() == ["delete", "insert"]


def test_a_row_that_came_and_went_is_kept_as_a_delete(db):
    db.start()
    db.change("INSERT t VALUES (9, 'a')", "DELETE t")
    db.extract()
    assert db.last_batch("id") == [("delete", 9)]
    assert db.feed_rows() == []


def test_a_row_that_only_the_snapshot_saw_is_deleted(db):
    db.sql("CREATE TABLE t (id int PRIMARY KEY)")
    db.enable()
    db.sql("INSERT t VALUES (1)")
    db.extract()
    assert db.feed_rows() == [(1,)]
    db.change("DELETE t")
    db.extract()
    assert db.feed_rows() == []


def test_a_hundred_updates_are_one_net_row(db):
    db.start(rows="(1, 'a')")
    db.change(*(f"UPDATE t SET v = '{n}'" for n in range(100)))
    db.extract()
    assert db.last_batch("v") == [("update", "99")]


def test_a_rolled_back_savepoint_leaves_no_row(db):
    db.start()
    db.change("BEGIN TRAN INSERT t VALUES (1, 'A') SAVE TRAN s INSERT t VALUES (2, 'B') ROLLBACK TRAN s COMMIT")
    db.extract()
    assert db.feed_rows() == [(1, "A")]


@pytest.mark.parametrize(("key", "value"), [("int", "value"), ("nvarchar(20)", "CONCAT(N'é', value)")])
def test_netting_across_pieces_files_and_spills_agrees_with_the_source(db, monkeypatch, key, value):
    monkeypatch.setattr(client, "PIECE_BYTES", 1)
    monkeypatch.setattr(client, "_FETCH_ROWS", 333)
    monkeypatch.setattr(netting, "_KEY_BYTES", 5000)
    monkeypatch.setattr("airflow_provider_cdc.feed.files._FILE_BYTES", 20_000)
    db.start(f"id {key} PRIMARY KEY, n int, v int")
    insert = f"INSERT t SELECT {value}, value, 0 FROM GENERATE_SERIES"
    db.change(f"{insert}(1, 1000)")
    db.extract()
    db.change(f"{insert}(1001, 3000)", "UPDATE t SET v = 1 WHERE n % 3 = 0", "DELETE t WHERE n % 5 = 0")
    db.extract()
    expected = dict.fromkeys(range(1001, 3001), "insert") | dict.fromkeys(range(3, 1001, 3), "update")
    expected |= dict.fromkeys(range(5, 3001, 5), "delete")
    assert sorted((n, op) for op, n in db.last_batch("n")) == sorted(expected.items())
    assert db.feed_rows() == sorted(db.sql("SELECT * FROM t"), key=repr)
    assert len(db.feed.batches("t")[-1].files) > 1
    assert not stray_files(db.feed)
