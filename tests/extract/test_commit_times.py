from datetime import UTC, datetime, timedelta

import pytest

CLOCKS_GO_BACK = datetime(2026, 11, 1, 9, tzinfo=UTC)  # 02:00 becomes 01:00 in US Pacific time


def commit_times(db):
    times = [time for batch in db.feed.batches("t")[1:] for time in batch.to_arrow()["_cdc_commit_time"].to_pylist()]
    return [time and time.strftime("%H:%M") for time in times]


@pytest.mark.parametrize("extract_between", [True, False])
def test_the_two_passes_of_a_repeated_hour_are_told_apart(make_db, extract_between):
    db = make_db(timezone="Pacific Standard Time", start_time=CLOCKS_GO_BACK - timedelta(minutes=10))
    db.start()
    db.change("INSERT t VALUES (1, 'b')")
    if extract_between:
        db.extract()
    db.sim.advance(timedelta(minutes=20))
    db.change("INSERT t VALUES (2, 'c')")
    db.extract()
    assert commit_times(db) == ["08:50", "09:10"]


def test_the_later_commit_wins_whatever_its_stamp(db):
    db.start(rows="(1, 'a')")
    db.change("UPDATE t SET v = 'b'", "UPDATE t SET v = 'c'")
    db.sql("UPDATE cdc.lsn_time_mapping SET tran_end_time = '2020-01-01' WHERE start_lsn = sys.fn_cdc_get_max_lsn()")
    db.extract()
    assert db.feed_rows() == [(1, "c")]


@pytest.mark.parametrize(
    ("zone", "time"), [(None, None), ("europe/berlin", "12:00"), ("W. Europe Standard Time", "12:00")]
)
def test_an_older_server_gives_no_time_unless_told_its_zone(make_db, zone, time, caplog):
    db = make_db(version=2019, timezone="W. Europe Standard Time", start_time=datetime(2026, 7, 1, 12, tzinfo=UTC))
    db.start(server_timezone=zone)
    db.change("INSERT t VALUES (1, 'a')")
    db.extract(server_timezone=zone)
    assert commit_times(db) == [time]
    assert ("Give it as server_timezone" in caplog.text) == (zone is None)
