from datetime import timedelta

import pytest

from airflow_provider_cdc.exceptions import ConfigurationError, HealthCheckError
from airflow_provider_cdc.operators import CdcHealthCheckOperator
from tests.support.watching import NOON, insert, reader, track

MINUTE = timedelta(minutes=1)


@pytest.fixture
def live(make_db):
    db = track(make_db(agent=True, start_time=NOON, timezone="Tokyo Standard Time"), "t", rows=3)
    db.sim.advance(MINUTE)
    db.extract()
    return db


def checks(db, login=None, **limits):
    return {check.name: check for check in db.hook(**login or {}).check_health(db.feed_path, **limits)}


def not_ok(db, login=None, **limits):
    return {name: check.status for name, check in checks(db, login, **limits).items() if check.status != "ok"}


@pytest.mark.parametrize(
    "options",
    [
        {"driver": "pyodbc"},
        {"driver": "pymssql"},
        {"version": 2016, "timezone": "Pacific Standard Time"},
        {"platform": "azure_sql_database"},
        {"platform": "managed_instance"},
        {"platform": "rds"},
    ],
    ids=str,
)
def test_a_healthy_idle_database_passes_every_check(make_db, options):
    db = track(make_db(agent=True, start_time=NOON, **options), "t")
    db.extract()
    db.sim.advance(30 * MINUTE)
    result = db.run(CdcHealthCheckOperator, feeds=[db.feed_path], fail_on="unknown")
    assert (result["status"], len(result["checks"])) == ("ok", 10)


def test_a_restricted_login_gets_its_row_and_unknown_with_each_grant_named(live):
    login = reader(live)
    insert(live, 9)
    live.extract(**login)
    assert live.last_batch("id") == [("insert", 9)]
    live.sim.advance(9 * MINUTE)
    result = live.run(CdcHealthCheckOperator, feeds=live.feed_path, **login)
    others = {check["name"]: check["message"] for check in result["checks"] if check["status"] != "ok"}
    assert result["status"] == "unknown"
    assert others.keys() == {"agent", "capture_job", "cleanup_job", "scan_errors", "feed_time_left"}
    assert "VIEW SERVER STATE" in others["agent"]
    assert "msdb.dbo.sysjobactivity" in others["capture_job"]
    assert "VIEW DATABASE STATE" in others["scan_errors"]


def test_the_named_grants_are_enough(live):
    assert not_ok(live, reader(live, "VIEW SERVER STATE", msdb=["cdc_jobs", "sysjobactivity", "sysjobhistory"])) == {}


def test_a_stopped_agent_fails_at_once_and_latency_and_the_log_follow(live):
    live.sim.stop_agent()
    assert not_ok(live) == {"agent": "failed", "capture_job": "failed"}
    live.sql("INSERT t VALUES (9, 'a')")
    live.sim.advance(8 * MINUTE)
    assert not_ok(live).items() >= {"capture_latency": "warning", "log_held": "warning"}.items()
    live.sim.advance(8 * MINUTE)
    with pytest.raises(HealthCheckError, match=r"capture_latency: failed.*Start the SQL Server Agent"):
        live.run(CdcHealthCheckOperator)
    assert not_ok(live, reader(live))["capture_latency"] == "failed"
    live.sim.start_agent()
    live.sim.advance(MINUTE)
    assert not_ok(live) == {}


def test_jobs_that_did_not_follow_a_failover_are_named_with_the_remedy(live):
    live.sql("EXEC sys.sp_cdc_drop_job N'capture'", "EXEC sys.sp_cdc_drop_job N'cleanup'")
    live.sim.advance(6 * MINUTE)
    found = checks(live)
    assert (found["capture_job"].status, found["cleanup_job"].status) == ("failed", "warning")
    assert "action='add', job_type='capture'" in found["capture_job"].message


@pytest.mark.parametrize(("fail_job", "status"), [(True, "failed"), (False, "warning")])
def test_a_failed_cleanup_shows_even_if_the_job_succeeded(live, fail_job, status):
    live.sql("EXEC sys.sp_cdc_change_job N'cleanup', @retention = 1")
    live.sim.advance(6 * MINUTE)
    live.sim.faults.fail_cleanup("dbo_t_CT", fail_job=fail_job)
    live.sql("EXEC sys.sp_cdc_start_job N'cleanup'")
    live.sim.advance(MINUTE)
    assert checks(live)["cleanup_job"].status == status


def test_a_failing_scan_is_reported_without_the_row_value(live):
    live.sql("UPDATE t SET v = 'private'", "UPDATE t SET v = '1'", "ALTER TABLE t ALTER COLUMN v int")
    live.sim.advance(MINUTE)
    check, (error,) = checks(live)["scan_errors"], live.hook().get_scan_errors()
    assert (check.status, error.error_number) == ("failed", 245)
    assert "245" in check.message
    assert "private" not in check.message + error.error_message
    assert live.hook().get_log_scan_sessions()[-1].session_id == error.session_id


def test_scan_sessions_have_lsns_and_utc_times(live):
    busy = next(scan for scan in live.hook().get_log_scan_sessions() if scan.command_count)
    assert (busy.command_count, busy.last_commit_cdc_lsn) == (3, live.feed.watermark("t"))
    assert NOON <= busy.end_time <= live.sim.now


def test_large_change_tables_and_uncaptured_columns_warn(live):
    live.sql("ALTER TABLE t ADD added int, doubled AS id * 2")
    found = checks(live, max_change_rows="2")
    assert (found["change_table_rows"].status, found["change_table_rows"].value) == ("warning", 3)
    assert "does not capture dbo.t.added." in found["uncaptured_columns"].message
    assert live.run(CdcHealthCheckOperator)["status"] == "warning"
    with pytest.raises(HealthCheckError, match="1 of 8"):
        live.run(CdcHealthCheckOperator, fail_on="Warning")
    live.sql("EXEC sys.sp_cdc_enable_table N'dbo', N't', N't_v2', @role_name = NULL")
    assert not_ok(live) == {}


def test_a_feed_that_is_left_behind_warns_and_fails_before_cleanup_overtakes_it(live):
    live.sql("EXEC sys.sp_cdc_change_job N'cleanup', @retention = 180")
    live.sim.advance(70 * MINUTE)
    assert not_ok(live) == {"feed_lag": "warning"}
    assert checks(live)["feed_time_left"].value == pytest.approx(109 * 60, abs=60)
    live.sim.advance(40 * MINUTE)
    assert not_ok(live, max_feed_lag=86400) == {"feed_time_left": "warning"}
    live.sim.advance(80 * MINUTE)
    assert "next cleanup can overtake dbo.t" in checks(live)["feed_time_left"].message
    live.purge()
    assert "cleanup has passed its watermark" in checks(live)["feed_time_left"].message


def test_a_missing_feed_fails_its_checks_and_every_check_is_still_a_metric(live, tmp_path, monkeypatch):
    gauges = {}
    monkeypatch.setattr(
        "airflow_provider_cdc.operators.health.Stats.gauge", lambda name, value, tags: gauges.update({name: value})
    )
    with pytest.raises(HealthCheckError, match="no feed at"):
        live.run(CdcHealthCheckOperator, feeds=[tmp_path / "missing", live.feed_path])
    assert sum(name.endswith(".status") for name in gauges) == 10
    assert (gauges["cdc.health.agent.status"], gauges["cdc.health.feed_lag.status"]) == (0, 3)
    assert gauges["cdc.health.change_table_rows.value"] == 3


def test_a_misspelt_limit_is_refused(db):
    with pytest.raises(ConfigurationError, match="Did you mean max_latency"):
        db.hook().check_health(max_latancy=5)
