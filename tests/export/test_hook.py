from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pendulum
import pyarrow as pa
import pytest

from airflow_provider_cdc import exceptions as errors
from airflow_provider_cdc.lsn import Lsn
from airflow_provider_cdc.tables import Table

CLOCKS_GO_BACK = datetime(2026, 11, 1, 9, tzinfo=UTC)  # 02:00 becomes 01:00 in US Pacific time


def rows(pieces, *columns):
    return [tuple(row.values()) for row in pa.concat_tables(pieces).select(["_cdc_op", *columns]).to_pylist()]


def test_all_five_row_filters(each_driver_db):
    db = each_driver_db
    db.start("id int PRIMARY KEY, v varchar(9), n int", "(1, 'a', 0), (2, 'a', 0)")
    db.change("UPDATE t SET v = 'b' WHERE id = 1", "UPDATE t SET n = 1 WHERE id = 1", "DELETE t WHERE id = 2")
    db.change("INSERT t VALUES (3, 'c', 0)")
    hook, every, shown = db.hook(), ["id", "v", "n"], ("id", "v", "_cdc_changed_columns")
    plain = [("update", 1, "b", ["v"]), ("update", 1, "b", ["n"]), ("delete", 2, "a", every), ("insert", 3, "c", every)]
    assert rows(hook.get_all_changes("t"), *shown) == plain
    assert rows(hook.get_all_changes("t", row_filter=" ALL  update old"), *shown) == [
        ("before_update", 1, "a", ["v"]),
        plain[0],
        ("before_update", 1, "b", ["n"]),
        *plain[1:],
    ]
    net = [("update", 1, "b", None), ("delete", 2, "a", None), ("insert", 3, "c", None)]
    assert rows(hook.get_net_changes("t"), *shown) == net
    masked = [("update", 1, "b", ["v", "n"]), *net[1:]]
    assert rows(hook.get_net_changes("t", row_filter="all with mask"), *shown) == masked
    merged = [("upsert", 1), ("delete", 2), ("upsert", 3)]
    assert rows(hook.get_net_changes("t", row_filter="all with merge"), "id") == merged


def test_the_functions_give_the_feeds_exact_types(db):
    db.start("id int PRIMARY KEY, at datetimeoffset(7), price money, t time(7), b varbinary(max)", mode="all")
    db.change(
        "INSERT t VALUES (1, '2024-03-01 01:00:00.1234567 -07:00', 922337203685477.5807, '1:02:03.1234567', 0x00)"
    )
    db.extract(mode="all")
    changes = pa.concat_tables(db.hook().get_all_changes("t"))
    assert changes == db.feed.batches("t")[-1].to_arrow().drop_columns("_cdc_command_id")
    assert (changes["price"][0].as_py(), changes["at__ns"][0].as_py()) == (Decimal("922337203685477.5807"), 700)


def test_the_functions_lack_the_command_id_and_are_read_all_the_same(db):
    db.start()
    db.change("INSERT t VALUES (1, 'a')")
    window = "sys.fn_cdc_get_min_lsn('dbo_t'), sys.fn_cdc_get_max_lsn(), N'all'"
    with pytest.raises(Exception, match="Invalid column name"):
        db.sql(f"SELECT [__$command_id] FROM cdc.fn_cdc_get_all_changes_dbo_t({window})")
    assert db.sql("SELECT [__$command_id] FROM cdc.dbo_t_CT") == [(1,)]
    assert rows(db.hook().get_all_changes("t"), "id") == [("insert", 1)]


def test_a_hundred_updates_are_a_hundred_changes_and_one_net_change(db):
    db.start(rows="(1, 'a')")
    db.change("; ".join(f"UPDATE t SET v = '{n}'" for n in range(100)))
    assert len(rows(db.hook().get_all_changes("t", row_filter="all update old"))) == 200
    assert rows(db.hook().get_all_changes("t"), "v") == [("update", str(n)) for n in range(100)]
    assert rows(db.hook().get_net_changes("t"), "v") == [("update", "99")]


def test_an_instance_is_found_through_metadata_and_zero_is_never_an_lsn(db):
    db.sql("CREATE TABLE t (id int PRIMARY KEY)")
    db.enable(capture_instance="t_v2", role_name="gate")
    db.scan()
    low = Lsn(db.sql("SELECT start_lsn FROM cdc.change_tables")[0][0])
    assert db.hook().get_min_lsn("[dbo].[T]") == db.hook().get_min_lsn(" T_V2 ") == low
    with pytest.raises(errors.CdcNotEnabledError, match="The database has: t_v2"):
        db.hook().get_min_lsn("dbo_t")
    db.sql("CREATE LOGIN reader WITH PASSWORD = 'pw'", "CREATE USER reader FOR LOGIN reader")
    db.sql("GRANT SELECT ON t TO reader", "GRANT SELECT ON SCHEMA::cdc TO reader")
    outsider = db.hook(**db.connection(login="reader", password="pw"))
    with pytest.raises(errors.PermissionDeniedError, match="role gate"):
        list(outsider.get_all_changes("t"))


def test_instances_columns_keys_masks_and_ddl_history(db):
    wide = ", ".join(f"c{n} int" for n in range(3, 11))
    db.sql("CREATE TABLE untracked (id int)")
    db.start(f"a int, b int, {wide}, PRIMARY KEY (b, a)", "(1, 1, 0, 0, 0, 0, 0, 0, 0, 0)")
    db.change("UPDATE t SET c3 = 1, c9 = 1", "ALTER TABLE t ADD later int", "ALTER TABLE t ALTER COLUMN c3 bigint")
    hook = db.hook()
    assert {table: [each.name for each in found] for table, found in hook.get_capture_instances().items()} == {
        "dbo.t": ["dbo_t"]
    }
    columns = [(each.ordinal, each.column.name, each.column.type) for each in hook.get_captured_columns("t")]
    assert (len(columns), columns[2]) == (10, (3, "c3", "bigint"))
    assert hook.get_key_columns("t") == ["b", "a"]
    assert hook.get_changed_columns("t", db.sql("SELECT [__$update_mask] FROM cdc.dbo_t_CT")[0][0]) == ["c3", "c9"]
    assert rows(hook.get_all_changes("t", changed_columns="C9"), "_cdc_changed_columns") == [("update", ["c3", "c9"])]
    added, altered = hook.get_ddl_history("t")
    assert ("later" in added.command, added.required_column_update, altered.required_column_update) == (
        True,
        False,
        True,
    )
    assert added.lsn < altered.lsn <= hook.get_max_lsn()
    assert added.time.timezone_name == "UTC"


def test_times_and_lsns_map_both_ways_through_a_repeated_hour(make_db):
    db = make_db(timezone="Pacific Standard Time", start_time=CLOCKS_GO_BACK - timedelta(minutes=10))
    db.start(rows="(1, 'a')")
    db.change("UPDATE t SET v = 'b'")
    db.sim.advance(timedelta(minutes=20))
    db.change("UPDATE t SET v = 'c'")
    hook = db.hook()
    lsns = [Lsn(lsn) for _, lsn in rows(hook.get_all_changes("t"), "_cdc_lsn")]
    first, second = map(hook.map_lsn_to_time, lsns)
    assert isinstance(first, pendulum.DateTime)
    assert [time.format("HH:mm Z") for time in (first, second)] == ["08:50 +00:00", "09:10 +00:00"]
    assert hook.map_time_to_lsn(first.in_timezone("Asia/Tokyo")) == lsns[0]
    assert hook.map_time_to_lsn(second) == hook.map_time_to_lsn(second, "smallest greater than or equal") == lsns[1]
    assert lsns[0] <= hook.map_time_to_lsn(second, "largest less than") < lsns[1]
    assert hook.map_time_to_lsn(second, "smallest greater than") is None
    assert hook.map_time_to_lsn("2020-01-01Z") is None
    assert hook.map_lsn_to_time(lsns[0].next()) is None


def test_an_older_server_must_be_told_its_zone(make_db):
    db = make_db(version=2019)
    db.start()
    with pytest.raises(errors.ConfigurationError, match="server_timezone"):
        db.hook().map_lsn_to_time(db.hook().get_max_lsn())
    assert db.hook(hook_params={"server_timezone": "UTC"}).map_lsn_to_time(db.hook().get_max_lsn())


def test_a_window_from_before_the_newer_instance_is_read_from_the_older(db):
    db.start()
    db.change("INSERT t VALUES (1, 'a')", "ALTER TABLE t ADD n int")
    start = db.hook().get_min_lsn("t")
    db.enable(evolve=True)
    db.change("INSERT t VALUES (2, 'b', 5)")
    assert rows(db.hook().get_all_changes("t"), "id", "n") == [("insert", 2, 5)]
    assert rows(db.hook().get_all_changes("t", start), "id") == [("insert", 1), ("insert", 2)]
    newer = db.hook().get_capture_instances("t")["dbo.t"][1].name
    with pytest.raises(errors.RetentionGapError):
        list(db.hook().get_all_changes(Table("t", capture_instance=newer), start))


def test_snapshot_isolation_is_allowed_once_and_not_in_a_dry_run(db):
    assert db.hook(dry_run=True).allow_snapshot_isolation()
    assert db.hook().allow_snapshot_isolation()
    assert not db.hook().allow_snapshot_isolation()
    assert db.sql("SELECT snapshot_isolation_state FROM sys.databases WHERE name = DB_NAME()") == [(1,)]
