import json
import logging
import os
import signal
import socket
import subprocess
import sys
from collections import namedtuple
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from airflow_provider_cdc.cli import execute
from airflow_provider_cdc.cli.parser import parse
from airflow_provider_cdc.feed import admin
from airflow_provider_cdc.feed.prune import prune

COMMAND = str(Path(sys.executable).with_name("airflow-cdc"))


class Result(namedtuple("Result", "code out err")):
    @property
    def records(self):
        return [json.loads(line) for line in self.out.splitlines()]

    @property
    def checks(self):
        return {check["name"]: check for check in self.records[0]["checks"]}


@pytest.fixture
def cli(capsys, monkeypatch):
    """Runs a command in this process. Each of ``meanwhile`` happens in one pause of ``--follow``."""

    class InterruptedByUser(Exception):
        pass

    # This process has set Airflow's logging up already, and OdbcHook warns on every connection.
    monkeypatch.setattr("airflow.providers.odbc.hooks.odbc.OdbcHook.log", logging.Logger("unheard", logging.CRITICAL))

    def run(*arguments, meanwhile=(), columns=200):
        steps = list(meanwhile)

        def pause(_):
            if not steps:
                raise InterruptedByUser
            steps.pop(0)()

        monkeypatch.setenv("COLUMNS", str(columns))
        monkeypatch.setattr("airflow_provider_cdc.cli.source.sleep", pause)
        capsys.readouterr()
        try:
            code = execute(parse(list(map(str, arguments))))
        except SystemExit as error:
            code = error.code
        except InterruptedByUser:
            code = None
        return Result(code, *capsys.readouterr())

    return run


def source(db, **options):
    arguments = db.connection(**options) if options else db.arguments
    hook_params = json.dumps(arguments["hook_params"])
    return arguments["mssql_conn_id"], "--driver", arguments["driver"], "--hook-params", hook_params


def track(db, columns="id int PRIMARY KEY, v nvarchar(200), n int", **options):
    db.sql(f"CREATE TABLE t ({columns})")
    db.enable(**options)
    db.scan()


def reader(db, *grants):
    db.sql("CREATE LOGIN reader WITH PASSWORD = 'Secret-1'", "CREATE USER etl FOR LOGIN reader", *grants)
    return source(db, login="reader", password="Secret-1")


def installed(*arguments, **environment):
    done = subprocess.run([COMMAND, *map(str, arguments)], capture_output=True, text=True, env=os.environ | environment)
    return Result(done.returncode, done.stdout, done.stderr)


@contextmanager
def following(db):
    command = [COMMAND, "changes", *source(db), "t", "--follow", "--interval", "0.05"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert "Committed" in process.stdout.readline()
            yield process
        finally:
            process.kill()


# The installed command


def test_help_and_status_of_a_folder_do_not_import_airflow(db):
    db.start(rows="(1, 'a')")
    for arguments in (["--help"], ["status", db.feed_path]):
        result = installed(*arguments, PYTHONPROFILEIMPORTTIME="1")
        imported = {line.rpartition("|")[2].strip() for line in result.err.splitlines()}
        assert result.code == 0
        assert "argparse" in imported
        assert not {"airflow", "pandas"} & imported


def test_a_connection_in_the_metastore_is_found_and_only_json_is_printed(db, airflow_db):
    from airflow.models import Connection
    from airflow.utils.session import create_session

    track(db)
    db.change("INSERT t VALUES (1, 'a', 2)")
    with create_session() as session:
        session.add(Connection(conn_id="stored_for_cli", uri=db.sim.connection_uri(db.name)))
    result = installed("changes", "stored_for_cli", "t", "--json", AIRFLOW__LOGGING__LOGGING_LEVEL="DEBUG")
    assert (result.code, result.err) == (0, "")
    assert [change["row"] for change in result.records] == [{"id": 1, "v": "a", "n": 2}]


def test_ctrl_c_ends_quietly_on_a_connection_from_a_secrets_backend(db, tmp_path, monkeypatch):
    track(db)
    db.change("INSERT t VALUES (1, 'a', 2)")
    (file := tmp_path / "connections.json").write_text(json.dumps({"in_file": db.sim.connection_uri(db.name)}))
    monkeypatch.setenv("AIRFLOW__SECRETS__BACKEND", "airflow.secrets.local_filesystem.LocalFilesystemBackend")
    monkeypatch.setenv("AIRFLOW__SECRETS__BACKEND_KWARGS", json.dumps({"connections_file_path": str(file)}))
    db.arguments["mssql_conn_id"] = "in_file"
    with following(db) as process:
        process.send_signal(signal.SIGINT)
        assert (process.wait(), process.stderr.read()) == (-signal.SIGINT, "")


def test_a_closed_pipe_ends_quietly(db):
    db.start()
    read_end, write_end = os.pipe()
    os.close(read_end)
    done = subprocess.run([COMMAND, "status", db.feed_path], stdout=write_end, stderr=subprocess.PIPE)
    os.close(write_end)
    assert (done.returncode, done.stderr) == (141, b"")


def test_demo_starts_before_airflow_is_imported_and_gives_its_exit_code():
    program = (
        "import sys; from airflow_provider_cdc import cli, demo; "
        "demo.main = lambda: 3 if 'airflow' in sys.modules else 7; sys.exit(cli.main(['demo']))"
    )
    assert subprocess.run([sys.executable, "-c", program]).returncode == 7


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ([], "COMMAND"),
        (["doctor", "nowhere"], "AIRFLOW_CONN_NOWHERE"),
        (["doctor", "shop", "--hook-params", "[1]"], "JSON object"),
        (["changes", "shop", "t", "-n", "5000"], "0 to 1000"),
        (["events", "shop", "--interval", "0"], "above zero"),
        (["status", "feed", "--max-age", "soon"], "such as 90s"),
        (["status", " "], "needs a folder"),
    ],
)
def test_misuse_exits_with_2_and_says_what_to_give(cli, arguments, said):
    result = cli(*arguments)
    assert (result.code, result.out) == (2, "")
    assert said in result.err


# doctor


def test_doctor_passes_a_sound_server_and_fails_once_capture_stops(cli, make_db):
    db = make_db(agent=True)
    db.sql("CREATE TABLE t (id int PRIMARY KEY)")
    db.enable()
    db.sim.advance(timedelta(seconds=10))
    db.extract()
    result = cli("doctor", *source(db), "--feed", db.feed_path, "--json")
    assert result.code == 0
    assert {name for name, check in result.checks.items() if check["status"] != "ok"} == {"tls"}
    assert {"connection", "platform", "cdc", "grants", "capture_job", "feed_time_left"} <= result.checks.keys()
    db.sql("EXEC sys.sp_cdc_stop_job")
    result = cli("doctor", *source(db), columns=80)
    assert result.code == 1
    assert "CdcJobOperator(action='start')" in result.out
    assert max(map(len, result.out.splitlines())) <= 80


def test_doctor_names_the_operator_that_enables_cdc_and_enables_nothing(cli, db):
    result = cli("doctor", *source(db), "--json")
    assert (result.code, result.checks["cdc"]["status"]) == (1, "failed")
    assert "CdcEnableOperator" in result.checks["cdc"]["message"]
    assert not db.hook().is_cdc_enabled()
    db.enable(())
    assert f"No table of {db.name} is tracked" in cli("doctor", *source(db)).out


def test_doctor_fails_an_edition_without_cdc(cli, make_db):
    result = cli("doctor", *source(make_db(platform="express")), "--json")
    assert (result.code, result.checks["platform"]["status"]) == (1, "failed")
    assert "cdc" not in result.checks


def test_the_grants_that_doctor_asks_for_mend_what_it_found(cli, db):
    track(db, role_name="cdc readers")
    login = reader(db, "GRANT VIEW DEFINITION TO etl")
    for expected in ((1, "failed"), (0, "warning")):  # the change tables, then the source table and its role
        result = cli("doctor", *login, "--json")
        assert (result.code, result.checks["grants"]["status"]) == expected
        db.sql(result.checks["grants"]["message"].partition("Ask a DBA to run: ")[2])
    checks = cli("doctor", *login, "--json").checks
    assert checks["grants"]["status"] == "ok"
    assert (checks["agent"]["status"], "VIEW SERVER STATE" in checks["agent"]["message"]) == ("unknown", True)


def test_doctor_gives_the_fix_for_each_way_that_connecting_fails(cli, db):
    def finding(*arguments):
        result = cli("doctor", *arguments, "--json")
        assert (result.code, list(result.checks)) == (1, ["connection"])
        return result.out + result.err

    refused = finding(*source(db, password="Wrong-secret"))
    assert "Check the login and password" in refused
    assert "Wrong-secret" not in refused
    assert "SSL_CERT_FILE" in finding(*source(db, encryption=None))
    assert "Name an installed ODBC driver" in finding(db.connection("pyodbc")["mssql_conn_id"])
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        elsewhere = {"Server": f"127.0.0.1,{closed.getsockname()[1]}", "login_timeout": 1}
        assert "firewall" in finding(*source(db), "--hook-params", json.dumps(elsewhere))


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"encryption": "off"}, "only if the server demands it"),
        ({"encryption": "require"}, "SSL_CERT_FILE"),
        ({"driver": "pymssql"}, "freetds.conf"),
        ({"driver": "pyodbc"}, '"TrustServerCertificate": "no"'),
    ],
)
def test_doctor_warns_of_weak_tls_in_each_drivers_terms(cli, db, options, said):
    tls = cli("doctor", *source(db, **options), "--json").checks["tls"]
    assert tls["status"] == "warning"
    assert said in tls["message"]


# status


def test_status_counts_what_each_consumer_would_get_even_after_pruning(cli, db):
    def backlog():
        return {
            each["consumer"]: each["rows"] for each in cli("status", db.feed_path, "--json").records[0]["consumers"]
        }

    def consumed(name):
        with db.feed.consume(name) as batches:
            return sum(batch.rows for batch in batches)

    db.start(rows="(1, 'a'), (2, 'b'), (3, 'c')")
    consumed("slow")
    db.change("UPDATE t SET v = 'x' WHERE id < 3")
    db.extract()
    consumed("quick")
    db.change("INSERT t VALUES (4, 'd')")
    db.extract()
    assert backlog() == {"quick": 1, "slow": 3}
    (table,) = cli("status", db.feed_path, "--json").records[0]["tables"]
    assert (table["table"], table["watermark"], table["rows"]) == ("dbo.t", str(db.feed.watermark("t")), 6)
    consumed("slow")
    prune(db.feed)
    admin.rewind(db.feed, "slow")
    assert backlog() == {"quick": consumed("quick"), "slow": consumed("slow")} == {"quick": 1, "slow": 4}


def test_status_is_unhealthy_for_a_missing_feed_or_an_old_watermark(cli, make_db):
    db = make_db(start_time=datetime.now(UTC) - timedelta(hours=3))
    missing = cli("status", db.feed_path)
    assert (missing.code, "There is no feed" in missing.err) == (1, True)
    db.start()
    admin.reload(db.feed, "t")
    assert cli("status", db.feed_path).code == cli("status", db.feed_path.as_uri(), "--max-age", "4 H").code == 0
    old = cli("status", db.feed_path, "--max-age", "2h")
    assert (old.code, "dbo.t" in old.err) == (1, True)
    assert "a reload was asked for" in old.out


# changes


def test_changes_names_operations_and_changed_columns(cli, each_driver_db):
    track(db := each_driver_db)
    db.change("INSERT t VALUES (1, 'a', NULL)", "UPDATE t SET n = 5", "DELETE t")
    result = cli("changes", *source(db), "[DBO].T", columns=80)
    assert (result.code, result.err) == (0, "")
    assert [line.split(maxsplit=2)[2] for line in result.out.splitlines()[1:]] == [
        "insert  id=1, v='a', n=NULL",
        "update  id=1, n=NULL -> 5",
        "delete  id=1, v='a', n=5",
    ]
    update = cli("changes", *source(db), "t", "--json").records[1]
    assert (update["changed_columns"], update["before"]) == (["n"], {"n": None})
    assert update["commit_time"].endswith("Z")


def test_changes_fetches_only_the_end_of_a_large_transaction(cli, db):
    track(db)
    db.change("INSERT t SELECT value, 'a', 0 FROM GENERATE_SERIES(1, 2000)", "UPDATE t SET n = 1 WHERE id = 7")
    too_many = db.sim.faults.disconnect("", after_rows=50)
    changes = cli("changes", *source(db), "t", "-n", 3, "--json").records
    assert [(c["operation"], c["row"]["id"]) for c in changes] == [("insert", 1999), ("insert", 2000), ("update", 7)]
    assert not too_many.fired


def test_no_control_character_or_markup_in_a_value_or_name_acts_on_the_terminal(cli, db):
    value = "\x1b[2J\x07\r\n\x7f\x9b\u202e[red]é"
    track(db, "id int PRIMARY KEY, [v\x1b] nvarchar(50)")
    db.change(f"INSERT t VALUES (1, N'{value}')")
    table, as_json = cli("changes", *source(db), "t"), cli("changes", *source(db), "t", "--json")
    error = cli("changes", *source(db), "t", "--columns", "v")
    assert all(line.isprintable() for line in (table.out + as_json.out + error.err).split("\n"))
    assert r"v\x1b='\x1b[2J\x07\r\n\x7f\x9b\u202e[red]é'" in table.out
    assert as_json.records[0]["row"]["v\x1b"] == value


def test_follow_prints_each_new_change_once_under_one_header(cli, db):
    track(db)
    db.change("INSERT t VALUES (0, 'earlier', 0)")
    steps = [
        lambda: db.change("INSERT t SELECT value, 'a', 0 FROM GENERATE_SERIES(1, 250)"),
        db.scan,
        lambda: db.change("UPDATE t SET n = 1 WHERE id = 2", "DELETE t WHERE id = 1"),
    ]
    header, *lines = cli("changes", *source(db), "t", "-f", "-n", 0, meanwhile=steps, columns=80).out.splitlines()
    inserts = [f"insert  id={number}, v='a', n=0" for number in range(1, 251)]
    assert header.startswith("Committed (UTC)")
    assert [line.split(maxsplit=2)[2] for line in lines] == [
        *inserts,
        "update  id=2, n=0 -> 1",
        "delete  id=1, v='a', n=0",
    ]


def test_follow_stops_when_cleanup_overtakes_it(cli, db):
    def overtake():
        db.change("INSERT t VALUES (1, 'a', 0)", "INSERT t VALUES (2, 'b', 0)")
        db.purge()

    track(db)
    result = cli("changes", *source(db), "t", "--follow", meanwhile=[overtake])
    assert (result.code, result.out) == (1, "")
    assert "may have gone unseen" in result.err


def test_changes_gives_the_servers_own_time_where_its_zone_is_unknown(cli, make_db):
    track(db := make_db(version=2019, timezone="Tokyo Standard Time"))
    db.change("INSERT t VALUES (1, 'a', 0)")
    ((stamp,),) = db.sql("SELECT MAX(tran_end_time) FROM cdc.lsn_time_mapping")
    header, line = cli("changes", *source(db), "t").out.splitlines()
    assert "Committed (server)" in header
    assert f"{stamp:%Y-%m-%d %H:%M}" in line
    assert cli("doctor", *source(db), "--json").checks["platform"]["status"] == "warning"
    assert "SQL Server 2022" in cli("events", *source(db)).err


def test_a_misspelt_table_is_misuse_and_an_untracked_one_is_unhealthy(cli, db):
    track(db)
    db.sql("CREATE TABLE orders (id int PRIMARY KEY)")
    misspelt, untracked = cli("changes", *source(db), "dbo.ordrs"), cli("changes", *source(db), "orders")
    assert (misspelt.code, "Did you mean dbo.orders?" in misspelt.err) == (2, True)
    assert (untracked.code, "CdcEnableOperator" in untracked.err) == (1, True)


# events


@pytest.mark.parametrize("filename", [None, "/var/opt/mssql/log/cdc.xel"])
def test_events_shows_each_scan_and_cleanup_of_its_database_once(cli, make_db, filename):
    def change(database, *ids):
        database.change(*(f"INSERT t VALUES ({number}, 'a', 0)" for number in ids))
        database.sim.advance(timedelta(seconds=2))

    def clean_up():
        db.sim.advance(timedelta(minutes=10))
        db.sql("EXEC sys.sp_cdc_change_job N'cleanup', @retention = 1")
        change(db, 9)
        db.sql("EXEC sys.sp_cdc_start_job N'cleanup'")
        db.sim.advance(timedelta(minutes=1))

    track(db := make_db())
    track(other := make_db("other", sim=db.sim))
    db.hook().manage_event_session(filename=filename)
    change(db, 1)
    steps = [lambda: change(db, 2, 3), lambda: change(other, 1, 2, 3), clean_up, db.scan]
    events = cli("events", *source(db), "--json", meanwhile=steps).records
    assert [event["commands"] for event in events if event["event"] == "capture"] == [1, 2, 1]
    assert [event["table"] for event in events if event["event"] == "cleanup"] == [
        "cdc.dbo_t_CT",
        "cdc.lsn_time_mapping",
    ]
    table = cli("events", *source(db), "--no-follow")
    assert (table.code, "3 rows deleted from cdc.dbo_t_CT" in table.out) == (0, True)


def test_events_needs_one_session_and_names_the_operator_that_starts_it(cli, make_db):
    track(db := make_db(version=2022))
    none = cli("events", *source(db))
    assert (none.code, "CdcEventSessionOperator" in none.err) == (1, True)
    db.hook().manage_event_session(events="cleanup")
    denied = cli("events", *reader(db, "GRANT SELECT ON SCHEMA::cdc TO etl"))
    assert (denied.code, "VIEW SERVER STATE" in denied.err, "[Microsoft]" in denied.err) == (1, True, False)
    one = cli("events", *source(db), "--no-follow")
    assert (one.code, "airflow_cdc_scans" in one.err) == (0, True)
