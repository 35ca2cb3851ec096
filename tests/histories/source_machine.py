"""Random histories of a source table and its feed."""

import shutil
import tempfile
import uuid
from collections import Counter
from contextlib import suppress
from pathlib import Path

from hypothesis import event
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from airflow_provider_cdc.exceptions import RetentionGapError, ServerError, SourceChangedError
from airflow_provider_cdc.feed import admin
from airflow_provider_cdc.pipeline.enable import enable_tables
from airflow_provider_cdc.pipeline.extract import Extraction, Settings
from airflow_provider_cdc.sqlserver.enable import InstanceSettings
from airflow_provider_cdc.tables import Table
from tests.histories.interruptions import Crash, crash, interrupted_feed
from tests.histories.model import Model
from tests.support.database import Database

VERBS = ["update", "delete", "move key", "shift keys", "update every unique value"]
transactions = st.lists(
    st.tuples(st.sampled_from(VERBS), st.integers(0, 3), st.sampled_from([False, False, False, True])),
    min_size=1,
    max_size=4,
)
ENABLE = "EXEC sys.sp_cdc_enable_table 'dbo', 't', @role_name = NULL"
ROW_READS = r"\[__\$command_id\]|FROM \[dbo\]\.\[t\]"


class SourceMachine(RuleBasedStateMachine):
    def __init__(self, sim, setenv):
        super().__init__()
        self.sim, self.setenv, self.folder, self.db = sim, setenv, Path(tempfile.mkdtemp(prefix="cdc-history-")), None

    @initialize(
        mode=st.sampled_from(["net", "all"]),
        text_keys=st.booleans(),
        driver=st.sampled_from(["mssql-python", "pyodbc", "pymssql"]),
        rows_per_commit=st.sampled_from([1000, 2]),
        before=transactions,
    )
    def create(self, mode, text_keys, driver, rows_per_commit, before):
        self.db = Database(self.sim, f"h{uuid.uuid4().hex[:8]}", self.folder / "feed", self.setenv, driver)
        self.hook, self.model = self.db.hook(), Model(text_keys)
        self.settings = {"tables": [Table("t")], "mode": mode, "rows_per_commit": rows_per_commit}
        self.db.sql(self.model.create_table, self.model.transaction(before), "EXEC sys.sp_cdc_enable_db", ENABLE)
        self.unread = False  # whether capture has moved since the last whole extract
        self.may_be_lost = False  # whether the history justifies a terminal error
        self.not_owed = None  # the changes that a snapshot may stand in for; None means all so far
        self.widened = self.needs_evolving = False

    @rule(first=transactions, second=transactions, captured=st.booleans())
    def write(self, first, second, captured):
        self.db.sql(self.model.transaction(first), self.model.transaction(second))
        if captured:
            self.capture()

    @rule()
    def capture_one_transaction(self):
        self.db.sql("EXEC sys.sp_cdc_scan @maxtrans = 1, @maxscans = 1")
        self.unread = True

    @rule(how=st.sampled_from(["clean up", "clean up", "enable again", "reload"]))
    def disturb(self, how):
        if how == "clean up":
            self.clean_up()
        elif how == "enable again":
            self.db.sql("EXEC sys.sp_cdc_disable_table 'dbo', 't', 'all'", ENABLE)
            self.may_be_lost, self.not_owed = True, None
        elif self.db.feed.log.head():
            admin.reload(self.db.feed, "t")

    @rule(how=st.sampled_from(["add", "add", "drop", "widen"]), evolve=st.booleans())
    def alter(self, how, evolve):
        if how == "add":
            self.db.sql(self.model.add_column())
            self.needs_evolving = True
        elif how == "drop" and self.model.extra:
            self.db.sql(self.model.drop_column())
        elif not self.widened:
            self.db.sql("ALTER TABLE t ALTER COLUMN v bigint")
            self.widened = True
        if evolve:
            self.evolve()

    @rule()
    def extract(self):
        self.run_extract(self.db.feed)

    @rule(pending=transactions, step=st.integers(0, 15), by=st.sampled_from(["crash", "crash", "extract", "write"]))
    def extract_interrupted(self, pending, step, by):
        self.db.sql(self.model.transaction(pending))
        self.capture()
        action = {"crash": crash, "extract": self.extract, "write": lambda: self.write(pending, pending, True)}[by]
        with suppress(Crash):
            self.run_extract(interrupted_feed(self.db.feed_path, step, action))

    @rule(pending=transactions, rows=st.integers(0, 2), by=st.sampled_from(["disconnect", "clean up", "write"]))
    def extract_disturbed_in_mid_result(self, pending, rows, by):
        self.write(pending, pending, True)
        if by == "disconnect":
            fault = self.sim.faults.disconnect(ROW_READS, after_rows=rows)
        else:
            action = self.clean_up if by == "clean up" else lambda: self.write(pending, pending, True)
            fault = self.sim.faults.call(ROW_READS, action, after_rows=rows or None)
        try:
            self.run_extract(self.db.feed)
        except ServerError:
            assert (by, fault.fired) == ("disconnect", 1)
        finally:
            self.sim.faults.clear()

    @invariant()
    def feed_is_readable(self):
        feed = self.db.feed
        if feed.log.head() and feed.batches("t"):
            keys = feed.read_table("t")["id"].to_pylist()
            assert len(keys) == len(set(keys))

    def capture(self):
        self.db.scan()
        self.unread = True

    def clean_up(self):
        self.db.purge()
        if self.unread:
            self.may_be_lost, self.not_owed = True, None

    def evolve(self):
        feeds = [self.db.feed] if self.db.feed.log.head() else []
        with self.hook.connect_apart() as client:
            return enable_tables(client, [Table("t")], [], InstanceSettings(), evolve=True, feeds=feeds)

    def run_extract(self, feed, **options):
        position = self.db.sql("SELECT sys.fn_cdc_get_max_lsn()")[0][0]
        try:
            with self.hook.connect_apart() as client:
                Extraction(client, feed, Settings(**self.settings, **options)).run()
        except (RetentionGapError, SourceChangedError) as error:
            assert self.may_be_lost and error.terminal and not options, error
            event("a loss was reported")
            return self.run_extract(self.db.feed, on_gap="snapshot")
        state = self.db.feed.log.head() and self.db.feed.head().tables["dbo.t"]
        newest = self.db.sql("SELECT sys.fn_cdc_get_max_lsn()")[0][0]
        if state and not self.widened_unseen() and position == newest:
            self.unread = self.may_be_lost = False
            self.not_owed = self.model.images.copy() if self.not_owed is None else self.not_owed
        return None

    def widened_unseen(self):
        """Extract waits while a change table still has a column's old type."""
        types = "SELECT COUNT(DISTINCT system_type_id) FROM sys.columns WHERE name = 'v'"
        return self.widened and self.db.sql(types) != [(1,)]

    def drain(self):
        self.capture()
        self.extract()
        while self.needs_evolving and (changes := self.evolve()) and (changes.created or changes.dropped):
            self.db.change(self.model.transaction([("update", 0, False)]))
            self.extract()
        assert self.db.feed_rows() == self.model.table
        assert self.db.feed.read_table("t").column_names == self.model.columns

    def check_each_change_came_once(self, rows):
        sides = {"delete": "gone", "before_update": "gone", "insert": "new", "update": "new"}
        delivered = Counter((sides[row["_cdc_op"]], row["id"], row["v"]) for row in rows)
        assert self.model.images - self.not_owed <= delivered <= self.model.images

    def finish(self):
        self.drain()
        if self.settings["mode"] == "all":
            batches = [batch for batch in self.db.feed.batches("t") if batch.kind == "all"]
            self.check_each_change_came_once(row for batch in batches for row in batch.to_arrow().to_pylist())

    def teardown(self):
        try:
            if self.db:
                self.finish()
        finally:
            self.sim.statements.clear()
            shutil.rmtree(self.folder)
            if self.db:
                self.sim.execute(f"DROP DATABASE {self.db.name}")
