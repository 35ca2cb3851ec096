"""The example DAG under Airflow. There is no Snowflake here: its SQL is parsed as Snowflake's and run by DuckDB."""

import os
from datetime import UTC, datetime

import duckdb
import pytest
import sqlglot
from airflow.providers.common.compat.sdk import BaseHook

from tests.support.dags import load_dag, run_dag


class StandIn:
    def __init__(self, stage):
        self.stage, self.is_down = stage, False
        self.database = duckdb.connect()
        self.database.execute("CREATE SCHEMA dbo; CREATE TABLE dbo.orders (id int NOT NULL, v varchar)")

    def run(self, statements, autocommit):
        assert not self.is_down
        with self.database.cursor() as session:
            for statement in (sqlglot.parse_one(text, read="snowflake") for text in statements):
                if isinstance(statement, sqlglot.exp.Copy):
                    (files,) = (each for each in statement.args["params"] if each.name == "FILES")
                    paths = [str(self.stage / each.name) for each in files.find_all(sqlglot.exp.Literal)]
                    session.execute("INSERT INTO changes BY NAME SELECT id, v, _cdc_op FROM read_parquet(?)", [paths])
                else:
                    session.execute(statement.sql("duckdb"))

    def rows(self):
        return self.database.sql("SELECT * FROM dbo.orders ORDER BY id").fetchall()


@pytest.fixture
def snowflake(db, airflow_db, monkeypatch):
    stand_in = StandIn(db.feed_path)
    monkeypatch.setattr(BaseHook, "get_hook", lambda conn_id: stand_in)
    monkeypatch.setenv("CDC_FEED", str(db.feed_path))
    monkeypatch.setenv("AIRFLOW_CONN_SHOP", os.environ[f"AIRFLOW_CONN_{db.arguments['mssql_conn_id'].upper()}"])
    db.sql("CREATE TABLE Orders (id int PRIMARY KEY, v varchar(9))", "INSERT Orders VALUES (1, 'a'), (2, 'a')")
    db.enable("Orders")
    db.scan()
    return stand_in


def run(hour):
    dag = load_dag("load_snowflake.py")
    for task in dag.tasks:
        task.retries = 0
    states = run_dag(dag, logical_date=datetime(2027, 1, 1, hour, tzinfo=UTC))
    return [states[task] for task in ("claim", "load", "ack")]


def set_state(run_id, state):
    from airflow.models import DagRun
    from airflow.utils.session import create_session

    with create_session() as session:
        session.query(DagRun).filter_by(dag_id="load_snowflake", run_id=run_id).update({"_state": state})


def test_the_warehouse_follows_through_a_failed_load_and_an_overlapping_run(db, snowflake):
    snowflake.database.execute("INSERT INTO dbo.orders VALUES (7, 'stale')")
    assert run(1) == ["success"] * 3
    assert snowflake.rows() == [(1, "a"), (2, "a")]
    assert run(2) == ["skipped"] * 3

    db.change("UPDATE Orders SET v = 'b'", "INSERT Orders VALUES (3, 'a'), (4, 'a')")
    snowflake.is_down = True
    assert run(3) == ["success", "failed", "upstream_failed"]
    snowflake.is_down = False
    holder = db.feed.head().consumers["snowflake"].claim.run
    set_state(holder, "running")
    assert run(4) == ["failed", "upstream_failed", "upstream_failed"]

    set_state(holder, "failed")
    db.change("DELETE Orders WHERE id IN (2, 4)")
    assert run(5) == ["success"] * 3
    assert snowflake.rows() == [(1, "b"), (3, "a")]
