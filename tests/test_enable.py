import logging

import pytest

from airflow_provider_cdc import exceptions as errors
from airflow_provider_cdc.operators import CdcDisableOperator
from airflow_provider_cdc.tables import Table

TABLE = "CREATE TABLE t (id int PRIMARY KEY, code int NOT NULL, note varchar(9), CONSTRAINT by_code UNIQUE (code))"
INSTANCES = (
    "SELECT capture_instance, role_name, supports_net_changes, index_name, filegroup_name FROM cdc.change_tables"
)


def is_enabled(db):
    return db.hook().is_cdc_enabled()


def test_every_parameter_reaches_the_server_and_a_second_run_changes_nothing(each_driver_db):
    db = each_driver_db
    db.sql(TABLE, f"ALTER DATABASE {db.name} ADD FILEGROUP changes")
    options = {
        "capture_instance": "mine",
        "role_name": "readers",
        "supports_net_changes": "False",
        "index_name": "by_code",
        "captured_column_list": "[ID]",
        "filegroup_name": "changes",
        "allow_partition_switch": True,
    }
    assert db.enable(**options)["created"] == ["mine"]
    assert db.sql(INSTANCES) == [("mine", "readers", False, "by_code", "changes")]
    assert db.sql("SELECT column_name FROM cdc.captured_columns ORDER BY column_ordinal") == [("id",), ("code",)]
    again = {"database_changed": False, "created": [], "dropped": [], "unchanged": ["mine"], "warnings": []}
    assert db.enable(**options) == again


def test_settings_that_differ_from_the_instance_are_named(db):
    db.sql(TABLE)
    db.enable(Table("t", exclude_columns="note"))
    (warning,) = db.enable(role_name="readers")["warnings"]
    assert "role_name is None, not 'readers'; it does not capture note" in warning


def test_a_missing_table_changes_nothing(db):
    db.sql(TABLE)
    with pytest.raises(errors.TableNotFoundError):
        db.enable("t, nope")
    assert not is_enabled(db)


def test_default_names_that_would_clash_do_not(db):
    db.sql("CREATE SCHEMA a", "CREATE SCHEMA a_b", "CREATE TABLE a.b_c (v int)", "CREATE TABLE a_b.c (v int)")
    db.sql(f"CREATE TABLE {'x' * 128} (v int)")
    assert db.enable("*")["created"] == ["a_b_c", "a_b_c_v2", "dbo_" + "x" * 96]


def test_a_deadlock_is_retried_and_a_refusal_gives_the_innermost_error(each_driver_db):
    db = each_driver_db
    db.sql(TABLE, "CREATE TABLE heap (v int)")
    fault = db.sim.faults.fail("sp_cdc_enable_table", 22832, "Could not update. The error returned was 1205: 'victim'.")
    assert (db.enable()["created"], fault.fired) == (["dbo_t"], 1)
    with pytest.raises(errors.RefusedError, match=r"Cannot enable CDC for dbo.heap.*22939"):
        db.enable("heap", supports_net_changes=True)


def test_it_says_when_agent_is_off_and_when_large_writes_would_fail(make_db):
    db = make_db(agent=True)
    db.sim.stop_agent()
    db.sql("CREATE TABLE t (id int PRIMARY KEY, body nvarchar(max))")
    agent, large = db.enable()["warnings"]
    assert "Agent is not running" in agent
    assert "65,536 bytes to body" in large


def test_a_dry_run_logs_a_script_that_does_the_same(db, caplog):
    caplog.set_level(logging.INFO)
    db.sql(TABLE)
    db.enable(dry_run=True, role_name="o'reilly")
    assert not is_enabled(db)
    db.sql(*(record.args[0].removesuffix("GO") for record in caplog.records if "Dry run" in record.msg))
    assert db.sql(INSTANCES)[0][:2] == ("dbo_t", "o'reilly")


def test_disabling_is_safe_to_repeat_and_never_implied(db):
    db.sql(TABLE, "CREATE TABLE u (id int)")
    db.enable("t, u")
    assert [db.run(CdcDisableOperator, tables="t")["dropped"] for _ in range(2)] == [["dbo_t"], []]
    with pytest.raises(errors.ConfigurationError, match="either tables"):
        db.run(CdcDisableOperator, tables="")
    assert [db.run(CdcDisableOperator, whole_database=True)["dropped"] for _ in range(2)] == [["dbo_u"], []]
    assert not is_enabled(db)


@pytest.mark.parametrize("platform", ["azure_sql_database", "managed_instance", "rds", "cloud_sql"])
def test_each_platform_is_enabled_read_and_disabled_in_its_own_way(make_db, platform):
    db = make_db(platform=platform)
    db.start()
    db.change("INSERT t VALUES (1, 'a')")
    assert db.extract()["rows"] == 1
    db.run(CdcDisableOperator, whole_database=True)
    assert not is_enabled(db)


def test_express_says_why_not(make_db):
    with pytest.raises(errors.UnsupportedError, match="Express has no CDC"):
        make_db(platform="express").enable([])
