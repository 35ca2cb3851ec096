from datetime import UTC, date, datetime, time
from decimal import Decimal

import pytest

from airflow_provider_cdc.exceptions import UnsupportedError
from airflow_provider_cdc.tables import Table, quote

LAST = datetime(9999, 12, 31, 23, 59, 59, 999999)
GUID = "6F9619FF-8B86-D011-B42D-00C04FC964FF"
# For each type: T-SQL literals, and the value that each must arrive as, with those of its companion columns.
TYPES = {
    "bit": {"1": True, "0": False},
    "tinyint": {"0": 0, "255": 255},
    "smallint": {"-32768": -32768, "32767": 32767},
    "int": {"-2147483648": -(2**31), "2147483647": 2**31 - 1},
    "bigint": {"-9223372036854775808": -(2**63), "9223372036854775807": 2**63 - 1},
    "decimal(18, 4)": {"1.5": Decimal("1.5"), "-0.0001": Decimal("-0.0001")},
    "numeric(38, 10)": {"-" + "9" * 28 + "." + "9" * 10: Decimal("-" + "9" * 28 + "." + "9" * 10), "0": 0},
    "decimal(38, 38)": {"0." + "0" * 37 + "1": Decimal("1e-38")},
    "money": {v: Decimal(v) for v in ("922337203685477.5807", "-922337203685477.5808", "0.0001")},
    "smallmoney": {v: Decimal(v) for v in ("214748.3647", "-214748.3648")},
    "real": {"3.4028234e38": 3.4028234663852886e38, "0.1": 0.10000000149011612},
    "float": {"1.7976931348623157e308": 1.7976931348623157e308, "2.2250738585072014e-308": 2.2250738585072014e-308},
    "date": {"'0001-01-01'": date.min, "'9999-12-31'": date.max},
    "time(0)": {"'23:59:59'": time(23, 59, 59)},
    "time(3)": {"'00:00:00.001'": time(0, 0, 0, 1000)},
    "time(7)": {"'23:59:59.9999999'": (time.max, 900), "'12:00:00.1234567'": (time(12, 0, 0, 123456), 700)},
    "smalldatetime": {"'1900-01-01'": datetime(1900, 1, 1), "'2079-06-06T23:59:00'": datetime(2079, 6, 6, 23, 59)},
    "datetime": {
        "'1753-01-01T00:00:00.003'": datetime(1753, 1, 1, 0, 0, 0, 3000),
        "'9999-12-31T23:59:59.997'": LAST.replace(microsecond=997000),
    },
    "datetime2(3)": {"'1969-12-31 23:59:59.999'": datetime(1969, 12, 31, 23, 59, 59, 999000)},
    "datetime2(7)": {
        "'9999-12-31 23:59:59.9999999'": (LAST, 900),
        "'0001-01-01 00:00:00.0000001'": (datetime.min, 100),
        "'1899-12-31 23:59:59.1234567'": (datetime(1899, 12, 31, 23, 59, 59, 123456), 700),
    },
    "datetimeoffset(0)": {"'2024-01-01 00:00:00 +14:00'": (datetime(2023, 12, 31, 10, tzinfo=UTC), 840)},
    "datetimeoffset(7)": {
        "'2024-03-01 01:00:00.1234567 -07:00'": (datetime(2024, 3, 1, 8, 0, 0, 123456, UTC), 700, -420),
        "'9999-12-31 23:59:59.9999999 +00:00'": (LAST.replace(tzinfo=UTC), 900, 0),
    },
    "uniqueidentifier": {f"'{GUID.lower()}'": GUID},
    "char(4)": {"'é'": "é   "},
    "varchar(4)": {"''": "", "'€€€€'": "€€€€", "'a '": "a "},
    "varchar(9) COLLATE Cyrillic_General_CI_AS": {"N'Привет'": "Привет"},
    "varchar(9) COLLATE Japanese_CI_AS": {"N'日本語'": "日本語"},
    "varchar(9) COLLATE Latin1_General_100_CI_AS_SC_UTF8": {"N'é🙂'": "é🙂"},
    "nchar(2)": {"N'語'": "語 "},
    "nvarchar(4)": {"N''": "", "N'🙂🙂'": "🙂🙂", "N'a' + NCHAR(0) + N'b'": "a\0b"},
    "sysname": {"N'name'": "name"},
    "varchar(max)": {"''": "", "REPLICATE(CAST('é' AS varchar(max)), 9000)": "é" * 9000},
    "nvarchar(max)": {"N''": "", "REPLICATE(CAST(N'a🙂' AS nvarchar(max)), 9000)": "a🙂" * 9000},
    "text": {"'é'": "é"},
    "ntext": {"N'🙂'": "🙂"},
    "xml": {"N'<a>é</a>'": "<a>é</a>"},
    "binary(3)": {"0x01": b"\x01\0\0"},
    "varbinary(3)": {"0x": b"", "0x410000": b"A\0\0"},
    "varbinary(max)": {"0x": b"", "0x00FF00": b"\0\xff\0"},
    "image": {"0x00FF": b"\0\xff"},
    "hierarchyid": {"0x5AC0": b"\x5a\xc0"},
    "geometry": {
        "0x00000000010C000000000000F03F0000000000000040": bytes.fromhex("00000000010C000000000000F03F0000000000000040")
    },
    "geography": {
        "0xE6100000010C0000000000000040000000000000F03F": bytes.fromhex("E6100000010C0000000000000040000000000000F03F")
    },
    "Phone": {"'555'": "555"},
    "sql_variant": {
        "CAST(7 AS int)": ("7", "int"),
        "CAST(1.2345 AS money)": ("1.2345", "money"),
        "CAST(0x00FF AS varbinary(2))": ("0x00FF", "varbinary"),
        "CAST('2024-01-02 03:04:05.1234567' AS datetime2(7))": ("2024-01-02 03:04:05.1234567", "datetime2"),
        "N'é'": ("é", "nvarchar"),
    },
}


def test_every_type_is_exact_and_the_same_from_snapshot_and_changes(each_driver_db):
    db, columns = each_driver_db, {f"c{number}": kind for number, kind in enumerate(TYPES)}
    db.sql("CREATE TYPE Phone FROM varchar(20)")
    db.sql(f"CREATE TABLE t (id int PRIMARY KEY, {', '.join(f'{c} {kind} NULL' for c, kind in columns.items())})")
    db.enable()
    db.extract(feed=str(db.feed_path / "changes"))
    rows = range(max(map(len, TYPES.values())) + 1)
    for row in rows:
        db.sql(f"INSERT t VALUES ({row}, {', '.join([*TYPES[k], *['NULL'] * len(rows)][row] for k in TYPES)})")
    db.scan()
    tables = []
    for feed in ("changes", "snapshot"):
        db.extract(feed=str(db.feed_path / feed))
        tables.append(type(db.feed)(db.feed_path / feed).read_table("t"))
    for column, kind in columns.items():
        own = tables[0].select([name for name in tables[0].column_names if name.split("__")[0] == column])
        expected = [value if isinstance(value, tuple) else (value,) for value in TYPES[kind].values()]
        expected += [(None,) * own.num_columns] * (len(rows) - len(expected))
        assert [tuple(row.values()) for row in own.to_pylist()] == expected, kind
    assert tables[0] == tables[1]


def test_rowversion_and_identity_are_ordinary_values(each_driver_db):
    db = each_driver_db
    db.start("id int IDENTITY PRIMARY KEY, v int, version rowversion")
    db.change("INSERT t (v) VALUES (1), (2)", "UPDATE t SET v = 3 WHERE id = 1")
    db.extract()
    assert db.feed_rows() == db.sql("SELECT * FROM t ORDER BY id")


def test_a_value_of_100_mb_arrives_whole(each_driver_db):
    db = each_driver_db
    db.sql("EXEC sp_configure 'max text repl size', -1; RECONFIGURE")
    db.start("id int PRIMARY KEY, v varchar(max)")
    db.change("INSERT t VALUES (1, REPLICATE(CAST('0123456789' AS varchar(max)), 10000000))")
    db.extract()
    assert db.feed.read_table("t")["v"][0].as_py() == "0123456789" * 10_000_000


def test_a_table_of_1000_columns(each_driver_db):
    db = each_driver_db
    db.start("id int PRIMARY KEY, " + ", ".join(f"c{n} int" for n in range(1, 1000)), mode="all")
    db.change("INSERT t (id, c999) VALUES (1, 1)", "UPDATE t SET c999 = 2")
    db.extract(mode="all")
    assert db.last_batch("c999", "_cdc_changed_columns")[-1] == ("update", 2, ["c999"])


def test_any_identifier_works_through_every_driver(each_driver_db):
    db = each_driver_db
    schema, name = "My Co?", "Order.]Lines' %s {d} --é"
    names = ["k?]", "a.b", "a", "%(x)s {0}", "@after", '"語" /*', "select"]
    table = f"{quote(schema)}.{quote(name)}"
    db.sql(f"CREATE SCHEMA {quote(schema)}")
    db.sql(f"CREATE TABLE {table} ({' int, '.join(map(quote, names))} int, PRIMARY KEY ({quote(names[0])}))")
    db.sql(f"INSERT {table} VALUES (1, 1, 1, 1, 1, 1, 1), (2, 2, 2, 2, 2, 2, 2)")
    db.enable(Table(table, columns=names))
    db.extract([table], rows_per_commit=1)
    db.change(f"UPDATE {table} SET [a.b] = 3")
    db.extract([table.upper()])
    assert db.feed.read_table(table).column_names == names
    assert db.feed_rows(table) == [(1, 3, 1, 1, 1, 1, 1), (2, 3, 2, 2, 2, 2, 2)]


def test_a_delete_may_lack_a_not_null_value(each_driver_db):
    db = each_driver_db
    db.start("id int PRIMARY KEY, v text NOT NULL", "(1, 'a')")
    db.change("DELETE t")
    db.extract()
    assert db.last_batch("id", "v") == [("delete", 1, None)]


@pytest.mark.parametrize("mode", ["net", "all"])
def test_a_large_value_that_an_update_leaves_alone_is_kept(db, mode):
    db.start("id int PRIMARY KEY, n int, v nvarchar(max)", "(1, 0, 'big')", mode=mode)
    db.change("UPDATE t SET n = 1")
    db.extract(mode=mode)
    assert db.feed_rows() == [(1, 1, "big")]


def test_a_computed_column_is_left_out_with_a_warning(db, caplog):
    db.start("id int PRIMARY KEY, n int, d AS n * 2", "(1, 2)")
    db.change("UPDATE t SET n = 3")
    db.extract()
    assert db.feed_rows() == [(1, 3)]
    assert "computed columns, so d is left out" in caplog.text


def test_inexact_times_still_keep_keys_apart(db):
    rows = "('2024-01-01 00:00:00.0000001', '2024-01-01 01:00:00 +01:00'), ('2024-01-01 00:00:00.0000002', NULL)"
    db.start("id datetime2 PRIMARY KEY, at datetimeoffset", rows, exact_times=False)
    assert db.feed.read_table("t").column_names == ["id", "id__ns", "at"]


@pytest.mark.parametrize("name", ["_CDC_OP", "at__ns"])
def test_a_column_with_one_of_our_names_is_named_and_can_be_excluded(db, name):
    with pytest.raises(UnsupportedError, match=f"Column {name} of dbo.t.*exclude_columns"):
        db.start(f"id int PRIMARY KEY, at datetime2, {name} int", "(1, NULL, 5)")
    db.extract(Table("t", exclude_columns=name))
    assert db.feed_rows() == [(1, None, None)]
