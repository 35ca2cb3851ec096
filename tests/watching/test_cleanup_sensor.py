from datetime import timedelta
from functools import partial
from types import SimpleNamespace

import pytest

from airflow_provider_cdc.exceptions import (
    CleanupFailedError,
    ConfigurationError,
    JobError,
    PermissionDeniedError,
    UnsupportedError,
)
from airflow_provider_cdc.lsn import Lsn
from airflow_provider_cdc.operators import CdcConfigureJobsOperator, CdcEventSessionOperator
from airflow_provider_cdc.pipeline.cleanup_runs import runs_of
from airflow_provider_cdc.pipeline.server import Server
from airflow_provider_cdc.sensors import CdcCleanupSensor
from airflow_provider_cdc.sqlserver.events import CleanupEvent
from tests.support.watching import NOON, change_rows, insert, poke, reader, track

MINUTE = timedelta(minutes=1)


def with_old_rows(db, *tables, events=True):
    """Each table has 100 change rows that a retention of three minutes no longer covers."""
    track(db, *tables, rows=100)
    db.run(CdcConfigureJobsOperator, retention=3, threshold=40)
    if events:
        db.run(CdcEventSessionOperator)
    db.sim.advance(10 * MINUTE)
    insert(db, 1000, tables[0])
    return db


def clean(db):
    db.sql("EXEC sys.sp_cdc_start_job N'cleanup'")


def ended(db, since, **options):
    return poke(db, CdcCleanupSensor, since=since, **options)


@pytest.fixture(params=["job", "events"])
def evidence(request):
    """What proves the end, and how to get a login for which it does."""
    login = (lambda db: {}) if request.param == "job" else (lambda db: reader(db, "VIEW SERVER STATE"))
    return SimpleNamespace(name=request.param, login=login)


def test_waits_through_heartbeats_and_ignores_yesterday_and_other_databases(make_db, evidence, task_log):
    db = with_old_rows(make_db(start_time=NOON, timezone="Pacific Standard Time"), "t")
    clean(db)
    db.sim.advance(timedelta(days=1))
    db.change("INSERT t SELECT value, 'b' FROM GENERATE_SERIES(2001, 2399)")
    other = with_old_rows(make_db("other", sim=db.sim), "t")
    insert(db, 3000)
    login, since = evidence.login(db), db.sim.now
    clean(other)
    assert change_rows(other) == 1
    assert ended(db, since, **login) is None

    db.sim.faults.slow_cleanup(20 * MINUTE)
    clean(db)
    for _ in range(7):  # 20 minutes for the change table, then as long for the LSN mapping
        db.sim.advance(5 * MINUTE)
        assert ended(db, since, **login) is None
    db.sim.advance(5 * MINUTE)
    result = ended(db, since, **login)

    heartbeats = [e for e in db.hook().get_cleanup_events().records if e.timestamp > since and e.change_table_id]
    assert [event.change_table_delete_count for event in heartbeats] == [100, 200, 300, 400]
    assert "dbo.t 200" in task_log()
    assert result["evidence"] == evidence.name
    assert result["rows_deleted"] == {"dbo.t": 400}
    assert (result["retention"], result["threshold"], result["events_complete"]) == (3, 40, True)
    assert Lsn(result["low_water_mark"]) == Lsn(db.sql("SELECT sys.fn_cdc_get_min_lsn('dbo_t')")[0][0])


def test_succeeds_only_after_the_last_of_several_tables(db, evidence):
    with_old_rows(db, "a", "b", "c")
    login, since = evidence.login(db), db.sim.now
    db.sim.faults.slow_cleanup(MINUTE)
    clean(db)
    for _ in range(4):
        assert ended(db, since, **login) is None
        db.sim.advance(MINUTE)
    assert ended(db, since, **login)["rows_deleted"] == {"dbo.a": 100, "dbo.b": 100, "dbo.c": 100}


def test_an_event_with_an_error_fails_the_sensor_before_the_run_ends(db, evidence):
    with_old_rows(db, "a", "b")
    login, since = evidence.login(db), db.sim.now
    db.sim.faults.fail_cleanup("dbo_a_CT", 1222)
    db.sim.faults.slow_cleanup(MINUTE)
    clean(db)
    with pytest.raises(CleanupFailedError, match=r"error 1222 in cdc\.dbo_a_CT"):
        ended(db, since, **login)


def test_a_good_run_after_a_failed_one_succeeds(db):
    since = with_old_rows(db, "t").sim.now
    db.sim.faults.fail_cleanup("dbo_t_CT")
    clean(db)
    with pytest.raises(CleanupFailedError):
        ended(db, since)
    clean(db)
    assert ended(db, since)["rows_deleted"] == {"dbo.t": 100}


@pytest.mark.parametrize("counts", [[40, 70, 100], [40, 30, 30]], ids=["running totals", "since the last event"])
@pytest.mark.parametrize("mapping_stage_names", ["cdc.lsn_time_mapping", "cdc.dbo_t_CT"])
def test_totals_hold_however_the_server_fills_in_what_is_not_documented(db, counts, mapping_stage_names):
    ids = f"SELECT DB_ID(), OBJECT_ID(N'cdc.dbo_t_CT'), OBJECT_ID(N'{mapping_stage_names}')"
    ((database, table, mapping),) = track(db, "t").sql(ids)
    event = partial(CleanupEvent, timestamp=NOON, database_id=database)
    events = [event(change_table_id=table, change_table_delete_count=count) for count in counts]
    with db.hook().connect() as client:
        server = Server(client)
        (run,) = runs_of(server, [*events, event(change_table_id=mapping, lsn_time_mapping_delete_count=7)])
        assert run.totals(server) == {"rows_deleted": {"dbo.t": 100}, "mapping_rows_deleted": 7}
    assert run.reached_mapping


def test_every_driver_sees_the_same_result(each_driver_db):
    since = with_old_rows(each_driver_db, "t").sim.now
    clean(each_driver_db)
    assert ended(each_driver_db, since)["rows_deleted"] == {"dbo.t": 100}
    assert ended(each_driver_db, each_driver_db.sim.now + timedelta(milliseconds=5)) is None


def test_a_cleanup_that_deletes_nothing_and_sends_no_event_completes(db):
    track(db, "t").run(CdcEventSessionOperator)
    since = db.sim.now
    db.sim.faults.silent_cleanup()
    clean(db)
    db.sim.advance(timedelta(seconds=3))
    assert db.hook().get_cleanup_events().records == []
    result = ended(db, since)
    assert (result["evidence"], result["rows_deleted"], result["retention"]) == ("job", {}, 4320)


def test_waits_for_late_events_and_reads_a_session_that_names_no_database(db):
    with_old_rows(db, "t", events=False).sql(
        "CREATE EVENT SESSION own ON SERVER ADD EVENT sqlserver.cdc_cleanup_job_status "
        "ADD TARGET package0.event_file (SET filename = N'own.xel') WITH (MAX_DISPATCH_LATENCY = 600 SECONDS)",
        "ALTER EVENT SESSION own ON SERVER STATE = START",
    )
    since = db.sim.now
    db.sim.faults.fail_cleanup("lsn_time_mapping", 1205)
    clean(db)
    with pytest.raises(CleanupFailedError, match=r"error 1205 in cdc\.lsn_time_mapping"):
        ended(db, since, session_name="own")
    clean(db)
    db.sim.advance(MINUTE)
    db.sim.faults.silent_cleanup()
    clean(db)
    assert ended(db, since, session_name="own") is None
    db.sim.advance(11 * MINUTE)
    assert ended(db, since, session_name="own")["rows_deleted"] == {}


def test_totals_are_marked_incomplete_if_the_session_started_during_the_run(db):
    since = with_old_rows(db, "a", "b", events=False).sim.now
    db.sim.faults.slow_cleanup(MINUTE)
    clean(db)
    db.sim.advance(1.5 * MINUTE)
    db.run(CdcEventSessionOperator)
    db.sim.advance(2 * MINUTE)
    result = ended(db, since)
    assert (result["rows_deleted"], result["events_complete"]) == ({"dbo.b": 100}, False)


@pytest.mark.parametrize("version", [2016, 2019])
def test_without_the_event_the_job_history_stands_alone(make_db, version):
    db = make_db(version=version, timezone="Tokyo Standard Time")
    track(db, "t")
    clean(db)
    db.sim.advance(MINUTE)
    since = db.sim.now
    assert ended(db, since) is None
    clean(db)
    result = ended(db, since)
    assert (result["evidence"], result["rows_deleted"]) == ("job", None)


@pytest.mark.parametrize(("fail_job", "message"), [(True, "failed: Could not delete"), (False, "left rows .* dbo_t")])
def test_without_events_a_failed_delete_is_still_noticed(db, fail_job, message):
    since = with_old_rows(db, "t", events=False).sim.now
    db.sim.faults.fail_cleanup("dbo_t_CT", fail_job=fail_job)
    clean(db)
    with pytest.raises(CleanupFailedError, match=message):
        ended(db, since)


def test_a_cancelled_run_does_not_count(db):
    since = with_old_rows(db, "t").sim.now
    db.sim.faults.slow_cleanup(MINUTE)
    clean(db)
    db.sql("EXEC sys.sp_cdc_stop_job N'cleanup'")
    db.sim.advance(MINUTE)
    assert ended(db, since) is None


def test_on_azure_sql_database_the_low_watermark_dates_the_hourly_run(make_db):
    db = with_old_rows(make_db(platform="azure_sql_database", agent=True, start_time=NOON), "t")
    db.sim.advance(60 * MINUTE)
    since = db.sim.now
    assert ended(db, since) is None
    db.sim.advance(60 * MINUTE)
    assert ended(db, since)["evidence"] == "watermark"
    with pytest.raises(UnsupportedError, match="Leave clear_for out"):
        poke(db, CdcCleanupSensor, until="idle", clear_for=60)


def test_a_login_that_can_see_nothing_is_told_the_grants(db):
    track(db, "t")
    with pytest.raises(PermissionDeniedError, match=r"sysjobhistory.*VIEW SERVER STATE"):
        poke(db, CdcCleanupSensor, **reader(db))


def test_a_missing_job_fails_at_once(db):
    track(db, "t").sql("EXEC sys.sp_cdc_drop_job N'cleanup'")
    with pytest.raises(JobError, match="no cleanup job"):
        poke(db, CdcCleanupSensor)


def test_since_is_the_start_of_the_dag_run(db):
    context = {"dag_run": SimpleNamespace(start_date=with_old_rows(db, "t").sim.now)}
    assert poke(db, CdcCleanupSensor, context) is None
    clean(db)
    assert poke(db, CdcCleanupSensor, context)["rows_deleted"] == {"dbo.t": 100}


def test_idle_waits_only_while_a_cleanup_runs(db, evidence):
    login = evidence.login(with_old_rows(db, "t"))
    assert poke(db, CdcCleanupSensor, until=" Idle ", **login)
    db.sim.faults.slow_cleanup(MINUTE)
    clean(db)
    for _ in range(2):  # the change table, then the LSN mapping
        assert poke(db, CdcCleanupSensor, until="idle", **login) is None
        db.sim.advance(MINUTE)
    assert poke(db, CdcCleanupSensor, until="idle", **login)["rows_deleted"] == {"dbo.t": 100}


def test_idle_does_not_wait_for_a_run_that_died_with_agent(db):
    with_old_rows(db, "t").sim.faults.slow_cleanup(MINUTE)
    clean(db)
    db.sim.stop_agent()
    assert poke(db, CdcCleanupSensor, until="idle")
    db.sim.start_agent()
    assert poke(db, CdcCleanupSensor, until="idle")


def test_clear_for_also_waits_out_a_run_that_is_due(make_db):
    db = track(make_db(agent=True, start_time=NOON.replace(hour=1, minute=30)), "t")
    assert poke(db, CdcCleanupSensor, until="idle", clear_for=20 * MINUTE)
    assert poke(db, CdcCleanupSensor, until="idle", clear_for="3600") is None
    db.sim.advance(31 * MINUTE)
    assert poke(db, CdcCleanupSensor, until="idle", clear_for="3600")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"until": "done"}, "'completed', 'idle'"),
        ({"since": "2027-01-01 10:00"}, "no time zone"),
        ({"clear_for": 60}, "until='idle'"),
    ],
)
def test_bad_arguments_fail_before_any_connection(options, message):
    with pytest.raises(ConfigurationError, match=message):
        CdcCleanupSensor(task_id="sensor", mssql_conn_id="absent", **options).execute({})
