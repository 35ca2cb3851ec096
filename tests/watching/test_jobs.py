from datetime import timedelta
from types import SimpleNamespace

import pytest

from airflow_provider_cdc.exceptions import (
    ConfigurationError,
    JobError,
    PermissionDeniedError,
    TransientError,
    UnsupportedError,
)
from airflow_provider_cdc.operators import CdcConfigureJobsOperator, CdcJobOperator
from tests.support.watching import NOON, change_rows, reader, track


@pytest.fixture
def live(make_db):
    """A database whose capture job runs by the clock."""
    db = track(make_db(agent=True, start_time=NOON), "t")
    db.sim.advance(timedelta(seconds=1))
    return db


def captured_within(db, seconds):
    before = change_rows(db)
    db.sql("INSERT t SELECT COUNT(*), 'a' FROM t")
    db.sim.advance(timedelta(seconds=seconds))
    return change_rows(db) > before


def test_settings_are_stored_as_typed_or_rendered_and_a_repeat_changes_nothing(each_driver_db):
    db = track(each_driver_db, "t")
    settings = {"maxtrans": " 1000 ", "maxscans": 10, "continuous": "True", "retention": timedelta(days=7)}
    assert db.run(CdcConfigureJobsOperator, **settings)["changed"] == {
        "maxtrans": [500, 1000],
        "retention": [4320, 10080],
    }
    assert db.run(CdcConfigureJobsOperator, **settings) == {"changed": {}, "restarted": False}
    jobs = db.hook().get_jobs()
    assert jobs["capture"].settings == {"maxtrans": 1000, "maxscans": 10, "continuous": True, "pollinginterval": 5}
    assert (jobs["cleanup"].settings, jobs["cleanup"].maxtrans) == ({"retention": 10080, "threshold": 5000}, None)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"maxtrans": 0}, "maxtrans must be a whole number from 1"),
        ({"pollinginterval": 86400}, "in seconds, must be a whole number from 0 to 86399"),
        ({"retention": timedelta(seconds=90)}, "in minutes, must be a whole number"),
        ({"retention": "3 days"}, "in minutes"),
        ({"continuous": False, "pollinginterval": 5}, "no meaning with continuous=False"),
    ],
)
def test_a_bad_setting_fails_before_any_connection(settings, message):
    with pytest.raises(ConfigurationError, match=message):
        CdcConfigureJobsOperator(task_id="task", mssql_conn_id="absent", threshold=10, **settings).execute({})


def test_a_capture_setting_takes_effect_at_once_and_a_cleanup_setting_needs_no_restart(live):
    assert not live.run(CdcConfigureJobsOperator, retention=60)["restarted"]
    assert live.run(CdcConfigureJobsOperator, pollinginterval=timedelta(minutes=2))["restarted"]
    assert not captured_within(live, 30)
    assert captured_within(live, 120)


def test_a_stopped_capture_job_stays_stopped(live):
    live.run(CdcJobOperator, action="stop")
    assert not live.run(CdcConfigureJobsOperator, maxtrans=9)["restarted"]
    assert not captured_within(live, 30)


def test_a_retry_finishes_a_restart_that_was_cut_off(live):
    live.sim.faults.disconnect("sp_cdc_start_job")
    with pytest.raises(TransientError):
        live.run(CdcConfigureJobsOperator, maxtrans=9)
    retry = live.operator(CdcConfigureJobsOperator, maxtrans=9).execute({"ti": SimpleNamespace(try_number=2)})
    assert retry["restarted"]
    assert captured_within(live, 10)


def test_start_stop_drop_and_add_are_safe_to_repeat(live):
    for action, captures in [("stop", False), ("start", True), ("drop", False), ("add", True)]:
        assert live.run(CdcJobOperator, action=action) == {"changed": True}
        assert captured_within(live, 10) is captures
        assert live.run(CdcJobOperator, action=action.title()) == {"changed": False}


def test_a_scan_captures_without_agent_and_is_refused_beside_a_running_job(live):
    with pytest.raises(JobError, match="first stop that job"):
        live.run(CdcJobOperator, action="scan")
    live.sim.stop_agent()
    live.sql("INSERT t VALUES (1, 'a'); INSERT t VALUES (2, 'a'); INSERT t VALUES (3, 'a')")
    live.run(CdcJobOperator, action="scan", maxtrans="2", maxscans=1)
    assert change_rows(live) == 2


def test_a_start_with_agent_off_fails_though_the_server_reports_success(live):
    live.sim.stop_agent()
    with pytest.raises(JobError, match="MSSQL_AGENT_ENABLED"):
        live.run(CdcJobOperator, action="start")


def test_a_job_that_fails_as_it_starts_gives_its_error(db):
    track(db, "t").sim.faults.fail_cleanup(fail_job=True)
    with pytest.raises(JobError, match="failed as it started: Could not delete"):
        db.run(CdcJobOperator, action="start", job_type="cleanup")


def test_a_dry_run_logs_every_step_and_changes_nothing(live, caplog):
    before = live.hook().get_jobs()
    live.run(CdcConfigureJobsOperator, pollinginterval=600, retention=9, dry_run=True)
    assert all(f"sp_cdc_{verb}_job" in caplog.text for verb in ("change", "stop", "start"))
    for action in ("stop", "drop", "scan"):
        live.run(CdcJobOperator, action=action, dry_run=True)
    assert live.hook().get_jobs() == before
    assert captured_within(live, 10)


def test_before_the_first_table_there_is_no_job_to_configure(db):
    db.sql("EXEC sys.sp_cdc_enable_db")
    assert db.hook().get_jobs() == {}
    with pytest.raises(JobError, match="no cleanup job"):
        db.run(CdcConfigureJobsOperator, retention=60)


def test_a_watching_login_reads_the_settings_but_cannot_change_them(db):
    login = reader(track(db, "t"), msdb=["cdc_jobs"])
    assert db.hook(**login).get_jobs() == db.hook().get_jobs()
    with pytest.raises(PermissionDeniedError, match="db_owner"):
        db.run(CdcConfigureJobsOperator, retention=60, **login)


@pytest.mark.parametrize("platform", ["managed_instance", "rds", "cloud_sql"])
def test_a_managed_service_restarts_capture_for_its_owner(make_db, platform):
    db = track(make_db(platform=platform, agent=True, start_time=NOON), "t")
    login = reader(db, owner=True)
    assert db.run(CdcConfigureJobsOperator, pollinginterval=120, **login)["restarted"]
    db.sim.advance(timedelta(seconds=1))
    assert db.run(CdcJobOperator, action="start", **login) == {"changed": False}
    assert not captured_within(db, 30)
    assert captured_within(db, 120)


def test_azure_sql_database_does_what_it_can_and_says_why_not_the_rest(make_db):
    db = track(make_db(platform="azure_sql_database"), "t")
    result = db.run(CdcConfigureJobsOperator, maxtrans=7, retention=60)
    assert (sorted(result["changed"]), result["restarted"]) == (["maxtrans", "retention"], False)
    with pytest.raises(UnsupportedError, match="fixed schedule"):
        db.run(CdcConfigureJobsOperator, pollinginterval=1)
    with pytest.raises(UnsupportedError, match="no Agent"):
        db.run(CdcJobOperator, action="stop")
    db.sql("INSERT t VALUES (1, 'a')")
    db.run(CdcJobOperator, action="scan")
    assert change_rows(db) == 1


def test_a_view_that_sql_server_2022_denies_with_error_371_is_done_without(live):
    fault = live.sim.faults.fail("dm_server_services", 371, times=None)
    assert live.run(CdcJobOperator, action="stop") == {"changed": True}
    assert fault.fired
