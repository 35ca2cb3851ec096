"""An extract that finds nothing says so if the reason is that capture has stopped."""

from datetime import timedelta

import pytest


@pytest.mark.parametrize("version", [2019, 2022])
def test_stopped_capture_is_named_in_the_log_and_an_idle_database_is_not(make_db, version, caplog):
    db = make_db(agent=True, version=version, timezone="Pacific Standard Time")
    db.sql("CREATE TABLE t (id int PRIMARY KEY)")
    db.enable()
    db.sim.advance(timedelta(hours=1))
    db.extract()
    db.sql("EXEC sys.sp_cdc_stop_job")
    db.extract()
    requests = db.sim.requests
    db.extract()
    assert db.sim.requests - requests <= 10
    assert "stalled" not in caplog.text

    db.sql("INSERT t VALUES (1)")
    db.sim.advance(timedelta(hours=1))
    assert db.extract()["rows"] == 0
    assert "has stalled" in caplog.text
    assert "sp_cdc_start_job" in caplog.text
