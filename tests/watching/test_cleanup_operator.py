from datetime import timedelta

import pytest

from airflow_provider_cdc.exceptions import (
    CdcError,
    CleanupFailedError,
    ConfigurationError,
    FeedError,
    SourceChangedError,
)
from airflow_provider_cdc.operators import CdcCleanupOperator
from airflow_provider_cdc.testing import Simulator
from tests.support.database import Database
from tests.support.watching import change_rows, insert, track


def commit(db, *keys, table="t"):
    for key in keys:
        db.sim.advance(timedelta(minutes=1))
        insert(db, key, table)


def purge(db, **options):
    return db.run(CdcCleanupOperator, **{"feeds": str(db.feed_path), "retention": 0, **options})


def test_purges_up_to_the_slowest_feed_and_no_further(each_driver_db, tmp_path):
    db, slow = each_driver_db, str(tmp_path / "slow")
    db.start()
    commit(db, 1, 2, 3)
    db.extract(feed=slow)
    commit(db, 4, 5)
    db.extract()
    result = purge(db, feeds=[db.feed_path, slow])["dbo_t"]
    assert (result["moved"], result["held_by"], change_rows(db)) == (True, slow, 3)
    assert not purge(db, feeds=[db.feed_path, slow])["dbo_t"]["moved"]
    db.extract(feed=slow)
    db.feed_path = slow
    assert db.last_batch("id") == [("insert", 4), ("insert", 5)]


def test_a_snapshot_in_progress_holds_back_the_changes_since_it_began(db):
    commit(track(db, "t"), 1, 2)
    db.sim.faults.fail(r"FROM \[dbo\]\.\[t\]", 823, times=None)
    with pytest.raises(CdcError):
        db.extract()
    db.sim.faults.clear()
    assert db.feed.head().tables["dbo.t"].snapshot
    commit(db, 3, 4)
    purge(db)
    assert db.sql("SELECT id FROM cdc.dbo_t_CT ORDER BY id") == [(2,), (3,), (4,)]


def test_a_second_capture_instance_is_held_back_with_the_first(db):
    db.start()
    db.sql("EXEC sys.sp_cdc_enable_table N'dbo', N't', N't_v2', @role_name = NULL")
    commit(db, 1, 2, 3)
    purge(db)
    assert (change_rows(db), change_rows(db, "t_v2")) == (3, 3)


def test_a_feed_that_began_before_capture_reached_its_table_loses_nothing(db):
    track(db, "a").sql("CREATE TABLE t (id int PRIMARY KEY, v varchar(20))")
    db.enable()
    db.extract()
    commit(db, 1, 2)
    purge(db)
    db.extract()
    assert db.feed_rows() == [(1, "a"), (2, "a")]


def test_retention_is_the_jobs_unless_given_and_tables_limit_the_purge(db):
    track(db, "t", "u")
    commit(db, 1, 2, table="u")
    commit(db, 1, 2, 3, 4)
    purge(db, feeds=[], retention=None)
    assert change_rows(db) == 4
    assert list(purge(db, feeds=[], retention=timedelta(minutes=2), tables="DBO.T")) == ["dbo_t"]
    assert db.sql("SELECT id FROM cdc.dbo_t_CT ORDER BY id")[-2:] == [(3,), (4,)]
    assert (change_rows(db) < 4, change_rows(db, "dbo_u")) == (True, 2)


@pytest.mark.parametrize("platform", ["sqlserver", "azure_sql_database"])
def test_a_feed_that_cannot_vouch_for_this_database_stops_the_purge(make_db, tmp_path, monkeypatch, platform):
    db = make_db(platform=platform)
    db.start()
    commit(db, 1, 2, 3)
    db.extract()
    other = make_db("other", sim=db.sim)
    other.start()
    with Simulator(agent=False, platform=platform) as elsewhere:
        namesake = Database(elsewhere, db.name, tmp_path / "namesake", monkeypatch.setenv)
        namesake.start()
    for feeds, error, message in [
        ([db.feed_path, tmp_path / "missing"], FeedError, "no feed at"),
        ([other.feed_path], ConfigurationError, "no table of database shop"),
        ([namesake.feed_path], SourceChangedError, "another server"),
        (" ", ConfigurationError, "feeds is blank"),
        (None, ConfigurationError, "feeds is blank"),
    ]:
        with pytest.raises(error, match=message):
            purge(db, feeds=feeds)
    assert change_rows(db) == 3


def test_a_delete_that_fails_with_only_a_message_fails_the_task_and_a_retry_finishes(each_driver_db):
    db = track(each_driver_db, "t", "u")
    commit(db, 1, 2, table="u")
    commit(db, 1, 2, 3)
    db.sim.faults.fail_cleanup("dbo_t_CT", 1205)
    with pytest.raises(CleanupFailedError, match=r"in dbo_t\..*1205"):
        purge(db, feeds=[])
    assert (change_rows(db), change_rows(db, "dbo_u")) == (3, 0)
    purge(db, feeds=[])
    assert change_rows(db) == 1


def test_another_cleanup_that_gets_further_meanwhile_is_no_error(db):
    commit(track(db, "t"), 1, 2, 3, 4)
    fault = db.sim.faults.call("sp_cdc_cleanup_change_table", db.purge)
    purge(db, feeds=[], retention=2)
    assert (fault.fired, change_rows(db)) == (1, 1)


def test_a_dry_run_deletes_nothing(db, caplog):
    commit(track(db, "t"), 1, 2)
    mark = purge(db, feeds=[], dry_run=True)["dbo_t"]["low_water_mark"]
    assert f"@low_water_mark binary(10) = {mark}" in caplog.text
    assert change_rows(db) == 2
