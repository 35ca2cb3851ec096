"""The seam that all three drivers sit behind."""

import os
import subprocess
import sys

import pyarrow as pa
import pytest

from airflow_provider_cdc.exceptions import ConfigurationError, ServerError
from airflow_provider_cdc.sqlserver.statement import Statement
from airflow_provider_cdc.testing.tds import rows as wire

NUMBERS = "SELECT value FROM GENERATE_SERIES(1, 100)"


@pytest.mark.parametrize("fault", ["disconnect", "error"])
def test_a_result_that_is_cut_at_any_row_is_an_error(each_driver_db, fault):
    db, schema = each_driver_db, pa.schema([("value", pa.int32())])
    for rows in (0, 1, 2, 3, 34, 40, 99, 100):
        for read in (lambda c: c.table(Statement(NUMBERS), schema), lambda c: c.rows(NUMBERS)):
            if fault == "error":
                db.sim.faults.fail("GENERATE_SERIES", 823, after_rows=rows)
            else:
                db.sim.faults.disconnect("GENERATE_SERIES", after_rows=rows)
            with db.hook().connect() as client, pytest.raises(ServerError):
                read(client)


@pytest.mark.parametrize("driver", ["mssql-python", "pyodbc"])
@pytest.mark.parametrize("kind", ["nvarchar(9)", "nvarchar(max)"])
def test_half_a_surrogate_pair_becomes_the_replacement_character(make_db, cdc_simulator, monkeypatch, kind, driver):
    # The simulator cannot store one, so it is put on the wire in place of a private character.
    encode = wire.RowEncoder.encode
    monkeypatch.setattr(wire.RowEncoder, "encode", lambda *both: encode(*both).replace(b"\x77\xe7", b"\x3d\xd8"))
    select = f"SELECT CAST(v AS {kind}) FROM (VALUES (N'a\ue777b'), (N'a\ue777')) AS t (v)"
    with make_db(sim=cdc_simulator, driver=driver).hook().connect() as client:
        table = client.table(Statement(select), pa.schema([("v", pa.large_string())]))
    assert table["v"].to_pylist() == ["a\ufffdb", "a\ufffd"]


def test_any_password_logs_in(each_driver_db):
    db, password = each_driver_db, "p;w}d{=x é"
    db.sql(f"CREATE LOGIN odd WITH PASSWORD = N'{password}'", "CREATE USER odd FOR LOGIN odd")
    assert db.hook(**db.connection(db.arguments["driver"], "odd", password)).is_cdc_enabled() is False


def test_an_error_that_quotes_a_row_value_is_withheld(each_driver_db):
    each_driver_db.sql("CREATE TABLE t (v varchar(20) PRIMARY KEY)", "INSERT t VALUES ('4111-1111')")
    with each_driver_db.hook().connect() as client, pytest.raises(ServerError, match="2627") as raised:
        client.rows("INSERT t SELECT v FROM t")
    assert "4111" not in str(raised.value)
    assert raised.value.__suppress_context__


def test_a_certificate_from_a_trusted_authority_is_verified(db):
    arguments = db.connection(encryption=None)
    code = f"from airflow_provider_cdc.hooks import CdcHook; CdcHook(**{arguments!r}).is_cdc_enabled()"
    subprocess.run([sys.executable, "-c", code], env={**os.environ, "SSL_CERT_FILE": str(db.sim.ca_file)}, check=True)


def test_a_driver_that_does_not_fit_the_connection_is_refused(db):
    with pytest.raises(ConfigurationError, match="'mssql-python', 'pymssql'"):
        db.hook(driver="pyodbc").is_cdc_enabled()


def test_the_lock_timeout_holds_for_every_statement(each_driver_db):
    with each_driver_db.hook().connect() as client:
        assert client.rows("SELECT @@LOCK_TIMEOUT AS milliseconds") == [{"milliseconds": 60_000}]
