"""CDC_HISTORIES, CDC_STEPS and CDC_SEED ask for a longer or another run."""

import os
import uuid
from collections import Counter

import pytest
from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import run_state_machine_as_test

from tests.histories.consumer_machine import ConsumerMachine
from tests.histories.model import Model
from tests.histories.source_machine import SourceMachine, transactions
from tests.support import targets

pytestmark = pytest.mark.timeout(0 if "CDC_HISTORIES" in os.environ else 300)


def run(make_machine, histories, steps):
    ran = Counter()

    @seed(os.environ.get("CDC_SEED", "0"))
    def counted():
        ran["histories"] += 1
        return make_machine()

    count = int(os.environ.get("CDC_HISTORIES", histories))
    # Histories are short, and shrinking one would take minutes.
    limits = settings(
        max_examples=count,
        stateful_step_count=int(os.environ.get("CDC_STEPS", steps)),
        suppress_health_check=list(HealthCheck),
        phases=[Phase.generate],
        report_multiple_bugs=False,
    )
    run_state_machine_as_test(counted, settings=limits)
    print(dict(ran))


def test_the_feed_ends_equal_to_the_source(db, monkeypatch):
    run(lambda: SourceMachine(db.sim, monkeypatch.setenv), histories=30, steps=10)


@pytest.mark.parametrize("kind", ["postgres", "duckdb", "sqlserver"])
def test_every_consumer_ends_equal_to_the_source(kind, db, make_db, monkeypatch, request):
    def make_warehouse(folder):
        if kind == "postgres":
            return targets.Postgres(monkeypatch.setenv, request.getfixturevalue("postgres_port"))
        if kind == "duckdb":
            return targets.DuckDb(monkeypatch.setenv, folder / "warehouse.duckdb")
        return targets.SqlServer(monkeypatch.setenv, make_db(f"w{uuid.uuid4().hex[:8]}", sim=db.sim))

    run(lambda: ConsumerMachine(db.sim, monkeypatch.setenv, make_warehouse), histories=6, steps=14)


def test_net_rows_are_the_servers_apart_from_kept_deletes(db):
    model = Model(text_keys=False)  # the other difference, exact keys, needs text
    db.sql(model.create_table)
    db.enable()
    db.scan()
    db.extract()

    @settings(max_examples=int(os.environ.get("CDC_HISTORIES", 40)))
    @given(st.lists(transactions, min_size=1, max_size=4))
    def compare(history):
        existed = {row["id"] for row in model.rows.values()}
        db.change(*map(model.transaction, history))
        if not (window := db.extract()["tables"].get("dbo.t")):
            return
        theirs = db.sql(
            "SELECT [__$operation], id, v, [__$start_lsn] FROM cdc.fn_cdc_get_net_changes_dbo_t("
            f"sys.fn_cdc_increment_lsn({window['from_lsn']}), {window['to_lsn']}, N'all')"
        )
        codes = {"delete": 1, "insert": 2, "update": 4}
        ours = [(codes[op], *rest) for op, *rest in db.last_batch("id", "v", "_cdc_lsn")]
        assert sorted(row for row in ours if row[0] != 1 or row[1] in existed) == sorted(theirs)

    compare()
