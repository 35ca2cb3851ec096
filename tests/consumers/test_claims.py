from pathlib import Path

import pyarrow.parquet as pq
import pytest

from airflow_provider_cdc.exceptions import ClaimError, ConflictError, FeedError, FeedStorageError
from airflow_provider_cdc.feed import admin
from airflow_provider_cdc.feed.claims import ack, claim
from airflow_provider_cdc.feed.prune import prune
from airflow_provider_cdc.feed.storage import Storage


@pytest.fixture
def db(db):
    """Consumer ``lake`` has loaded (1, 'a') and (2, 'a'), and has yet to load (1, 'b')."""
    db.start(rows="(1, 'a'), (2, 'a')")
    assert claim(db.feed, "lake", "first").tables["dbo.t"].replace
    assert ack(db.feed, "lake", "first") == ["dbo.t"]
    step(db, "UPDATE t SET v = 'b' WHERE id = 1")
    return db


def step(db, *statements):
    db.change(*statements)
    db.extract()


def rows(found):
    return sorted((row["id"], row["v"], row["_cdc_op"]) for row in found.tables["dbo.t"].to_arrow().to_pylist())


def claim_files(db):
    return sorted(map(str, db.feed_path.glob("claims/**/*.parquet")))


def test_a_claim_is_one_row_per_key_in_files_of_its_own(db):
    step(db, "UPDATE t SET v = 'c' WHERE id = 1", "DELETE t WHERE id = 2", "INSERT t VALUES (3, 'x')")
    step(db, "DELETE t WHERE id = 3")
    found = claim(db.feed, "lake", "run")
    table = db.feed.claimed("Lake", "run").tables["dbo.t"]
    assert rows(found) == [(1, "c", "update"), (2, "a", "delete"), (3, "x", "delete")]
    assert (table.replace, table.key, table.columns, table.rows) == (False, ["id"], ["id", "v"], 3)
    assert table.files == claim_files(db) == [str(db.feed_path / path) for path in table.paths]
    ack(db.feed, "lake", "run")
    assert claim_files(db) == []
    assert claim(db.feed, "lake", "next") is None
    assert ack(db.feed, "lake", "next") == []


def test_an_empty_snapshot_still_has_a_file(db):
    db.change("DELETE t")
    admin.reload(db.feed, "t")
    db.extract()
    table = claim(db.feed, "lake", "run").tables["dbo.t"]
    stored = pq.read_table(table.files[0])
    assert (table.replace, len(stored), stored.schema.names) == (True, 0, table.schema.names)


def test_a_retry_gets_the_same_claim_and_ack_passes_no_more(db):
    found = claim(db.feed, "lake", "run")
    step(db, "UPDATE t SET v = 'c' WHERE id = 2")
    assert claim(db.feed, "lake", "run") == found
    assert ack(db.feed, "lake", "run") == ["dbo.t"]
    assert rows(claim(db.feed, "lake", "next")) == [(2, "c", "update")]


def test_clearing_any_task_of_an_old_run_changes_nothing(db):
    old = claim(db.feed, "lake", "old")
    ack(db.feed, "lake", "old")
    step(db, "UPDATE t SET v = 'c' WHERE id = 1")
    new = claim(db.feed, "lake", "new")
    before = db.feed.head().number
    assert claim(db.feed, "lake", "old") is None
    with pytest.raises(ClaimError, match="would overwrite newer rows"):
        db.feed.claimed("lake", "old")
    with pytest.raises(FeedError, match="is missing"):
        rows(old)
    ack(db.feed, "lake", "old")
    assert db.feed.head().number == before
    assert rows(new) == [(1, "c", "update")]


def test_a_running_run_keeps_its_claim(db):
    held = claim(db.feed, "lake", "slow")
    with pytest.raises(ConflictError, match="Run slow holds"):
        claim(db.feed, "lake", "next", is_running=lambda run: run == "slow")
    assert db.feed.claimed("lake", "slow") == held


def test_a_dead_runs_claim_is_taken_over_and_its_files_go_first(db):
    dead = claim(db.feed, "lake", "dead")
    step(db, "UPDATE t SET v = 'c' WHERE id = 2")
    found = claim(db.feed, "lake", "next")
    assert rows(found) == [(1, "b", "update"), (2, "c", "update")]
    assert found.number > dead.number
    assert not Path(dead.tables["dbo.t"].files[0]).exists()
    assert claim(db.feed, "lake", "dead") is None


@pytest.mark.parametrize("newer_is_acked", [True, False])
def test_a_late_ack_brings_back_what_its_load_may_have_overwritten(db, newer_is_acked):
    claim(db.feed, "lake", "late")
    step(db, "UPDATE t SET v = 'c' WHERE id = 1")
    claim(db.feed, "lake", "newer")
    if newer_is_acked:
        ack(db.feed, "lake", "newer")
    with pytest.raises(ClaimError, match="taken over"):
        ack(db.feed, "lake", "late")
    ack(db.feed, "lake", "newer")
    assert rows(claim(db.feed, "lake", "next")) == [(1, "c", "update")]


def test_a_rewind_during_a_load_outlasts_its_ack(db):
    claim(db.feed, "lake", "run")
    admin.rewind(db.feed, "lake")
    assert ack(db.feed, "lake", "run") == []
    assert rows(claim(db.feed, "lake", "next")) == [(1, "b", "insert"), (2, "a", "insert")]


def test_an_ack_without_a_claim_fails(db):
    claim(db.feed, "lake", "run")
    with pytest.raises(ClaimError, match="Put CdcClaimOperator before"):
        ack(db.feed, "lake", "another")


def test_of_two_runs_that_claim_at_once_one_gets_it(db, monkeypatch):
    slow = db.feed
    write = slow.storage.write
    monkeypatch.setattr(slow.storage, "write", lambda *file: (claim(db.feed, "lake", "quick"), write(*file)))
    with pytest.raises(ConflictError):
        claim(slow, "lake", "slow")
    prune(db.feed)
    assert claim_files(db) == db.feed.claimed("lake", "quick").tables["dbo.t"].files


@pytest.mark.parametrize("lands", [True, False])
def test_a_crash_at_any_write_is_mended_by_the_retry(db, monkeypatch, lands):
    countdown = crashes = 0

    def crashing(method):
        def call(*arguments):
            nonlocal countdown
            countdown -= 1
            if countdown or lands:
                method(*arguments)
            if not countdown:
                raise FeedStorageError("The worker died.")

        return call

    for name in ("write", "create", "remove"):
        monkeypatch.setattr(Storage, name, crashing(getattr(Storage, name)))
    for point in range(1, 8):
        step(db, f"UPDATE t SET v = '{point}' WHERE id = 1")
        countdown = point
        for task in (claim, ack):
            try:
                result = task(db.feed, "lake", f"run {point}")
            except FeedStorageError:
                result, crashes = task(db.feed, "lake", f"run {point}"), crashes + 1
            assert (rows(result) == [(1, str(point), "update")]) if task is claim else (result == ["dbo.t"])
        countdown = -1
        assert claim_files(db) == []
    assert crashes >= 4
