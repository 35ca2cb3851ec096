"""The same histories, with a target, a claiming loader, a consumer of raw batches, and pruning."""

import itertools
from contextlib import suppress

from hypothesis import strategies as st
from hypothesis.stateful import precondition, rule

from airflow_provider_cdc.exceptions import ClaimError, ConflictError
from airflow_provider_cdc.feed import claims
from airflow_provider_cdc.feed.prune import prune
from airflow_provider_cdc.pipeline.apply import apply
from tests.histories.interruptions import Crash, crash, interrupted_feed
from tests.histories.source_machine import SourceMachine

interruptions = st.tuples(st.integers(0, 12), st.sampled_from(["nothing", "crash", "crash", "extract", "prune"]))
has_feed = precondition(lambda self: self.db.feed.log.head())


class ConsumerMachine(SourceMachine):
    def __init__(self, sim, setenv, make_warehouse):
        super().__init__(sim, setenv)
        self.warehouse = make_warehouse(self.folder)
        self.loaded, self.runs, self.audit = {}, map(str, itertools.count()), None

    def feed_with(self, interruption):
        step, by = interruption
        actions = {"nothing": lambda: None, "crash": crash, "extract": self.extract, "prune": self.prune_now}
        return interrupted_feed(self.db.feed_path, step, actions[by])

    @has_feed
    @rule(interruption=interruptions)
    def apply_to_target(self, interruption):
        with suppress(Crash), self.warehouse.open() as target:
            apply(self.feed_with(interruption), target)

    @has_feed
    @rule(interruption=interruptions, acks=st.booleans(), late_ack=st.booleans())
    def claim_load_and_ack(self, interruption, acks, late_ack):
        feed, run = self.feed_with(interruption), next(self.runs)
        with suppress(Crash):
            claim = claims.claim(feed, "loader", run)
            for table in claim.tables.values() if claim else ():
                rows = table.to_arrow().to_pylist()
                self.loaded = {} if table.replace else self.loaded
                for row in sorted(rows, key=lambda row: row["_cdc_op"] != "delete"):
                    self.loaded[row["id"]] = row
                    if row["_cdc_op"] == "delete":
                        del self.loaded[row["id"]]
            if late_ack:
                with suppress(ClaimError, ConflictError):
                    claims.ack(self.db.feed, "loader", str(int(run) - 1))
            if acks:
                claims.ack(feed, "loader", run)

    @has_feed
    @rule(interruption=interruptions)
    def prune_interrupted(self, interruption):
        self.read_audit()
        with suppress(Crash, ConflictError):
            prune(self.feed_with(interruption))

    def prune_now(self):
        self.read_audit()
        prune(self.db.feed)

    def read_audit(self):
        with self.db.feed.consume("audit") as batches:
            rows = [row for batch in batches if batch.kind == "all" for row in batch.to_arrow().to_pylist()]
        self.audit = (self.audit or []) + rows

    def finish(self):
        self.drain()
        self.apply_to_target((0, "nothing"))
        self.claim_load_and_ack((0, "nothing"), acks=True, late_ack=False)
        self.prune_now()
        columns, table = self.model.columns, self.model.table
        assert self.warehouse.rows(", ".join(columns)) == table
        assert sorted((tuple(row[name] for name in columns) for row in self.loaded.values()), key=repr) == table
        assert self.db.feed_rows() == table
        if self.settings["mode"] == "all":
            self.check_each_change_came_once(self.audit)
