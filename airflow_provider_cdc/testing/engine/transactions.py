"""A session's transaction: its uncommitted changes, savepoints, snapshot and conflicts."""

from collections.abc import Callable
from datetime import datetime
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.compute as pc

from airflow_provider_cdc.testing.contract import SqlError
from airflow_provider_cdc.testing.engine.log import Change, Commit, SchemaChange
from airflow_provider_cdc.testing.engine.storage import ROW_ID, Database, Table

if TYPE_CHECKING:
    from airflow_provider_cdc.testing.engine.session import Session

Undo = Callable[[], object]


class BlockedError(Exception):
    """The statement must wait for another transaction, and then start again."""

    def __init__(self, by: "Transaction") -> None:
        self.by = by


def without(rows: pa.Table, removed: pa.Table | None) -> pa.Table:
    """Copies only the batches that lose a row."""
    if removed is None:
        return rows
    gone, start, kept = pc.is_in(rows[ROW_ID], removed[ROW_ID].combine_chunks()), 0, []
    for batch in rows.to_batches():
        mask = gone.slice(start, len(batch)).combine_chunks()
        start += len(batch)
        kept.append(batch.filter(pc.invert(mask)) if mask.true_count else batch)
    return pa.Table.from_batches([batch for batch in kept if len(batch)], rows.schema)


class Transaction:
    """Outside BEGIN TRANSACTION, ``depth`` is 0 and each statement commits."""

    def __init__(self, session: "Session") -> None:
        self.session = session
        self.waits_for: Transaction | None = None
        self._clear()

    def _clear(self) -> None:
        self.depth = self.partial_rollbacks = 0
        self.name = ""
        self.steps: list[Change | SchemaChange | Undo] = []
        self.savepoints: list[tuple[str, int]] = []
        self.begins: dict[Database, tuple[int, datetime]] = {}
        self.snapshot: dict[Table, tuple[pa.Table, int]] | None = None
        self.has_read = False
        self.exclusive: set[Table] = set()

    def others(self) -> list["Transaction"]:
        return [other.transaction for other in self.session.server.sessions if other is not self.session]

    def changes(self, table: Table) -> list[Change]:
        return [step for step in self.steps if isinstance(step, Change) and step.table is table]

    def images(self, table: Table, which: str) -> pa.Table | None:
        found = [image for change in self.changes(table) if (image := getattr(change, which)) is not None]
        return pa.concat_tables(found) if found else None

    def overlay(self, table: Table, rows: pa.Table) -> pa.Table:
        new = self.images(table, "new")
        return without(rows if new is None else pa.concat_tables([rows, new]), self.images(table, "old"))

    def read(self, database: Database, table: Table) -> tuple[pa.Table, int | None]:
        """The rows that this transaction sees, and their version if they are all committed."""
        rows, version = table.rows, table.version
        if self.session.isolation == "SNAPSHOT" and not table.name.startswith("#"):
            rows, version = self._snapshot(database).get(table, (rows, version))
            if rows.schema != table.rows.schema:
                raise SqlError(3961, "Snapshot isolation transaction failed: a DDL statement modified the object.")
        elif self.session.exclusive_hint:
            self.lock(table)
        elif "READ_COMMITTED_SNAPSHOT" not in database.options:
            self._await_exclusive(table)
        self.has_read = True
        return (self.overlay(table, rows), None) if self.changes(table) else (rows, version)

    def _snapshot(self, database: Database) -> dict[Table, tuple[pa.Table, int]]:
        failed = f"Snapshot isolation transaction failed accessing database '{database.name}' because"
        if "ALLOW_SNAPSHOT_ISOLATION" not in database.options:
            raise SqlError(3952, f"{failed} snapshot isolation is not allowed in this database.")
        if self.snapshot is None:
            if self.has_read:
                raise SqlError(3951, f"{failed} the transaction did not start in snapshot isolation.")
            self.snapshot = {t: (t.rows, t.version) for t in database.objects.values() if isinstance(t, Table)}
        return self.snapshot

    def _await_exclusive(self, table: Table) -> None:
        for other in self.others():
            if table in other.exclusive:
                raise BlockedError(other)

    def lock(self, table: Table) -> None:
        for other in self.others():
            if table in other.exclusive or other.changes(table):
                raise BlockedError(other)
        self.exclusive.add(table)

    def check_conflicts(self, change: Change) -> None:
        self._await_exclusive(change.table)
        if change.old is None:
            return
        for other in self.others():
            if len(without(change.old, other.images(change.table, "old"))) < len(change):
                raise BlockedError(other)
        if self.snapshot is not None and len(without(change.old, self.overlay(change.table, change.table.rows))):
            raise SqlError(3960, "Snapshot isolation transaction aborted due to update conflict.")

    def record(self, database: Database, step: Change | SchemaChange) -> None:
        if database not in self.begins:
            self.begins[database] = database.log.reserve(), self.session.server.clock.local()
        if isinstance(step, Change):
            step.position = database.log.reserve(len(step))
        self.steps.append(step)

    def undo_to(self, mark: int) -> None:
        while len(self.steps) > mark:
            if callable(step := self.steps.pop()):
                step()
                self.session.server.catalog_changed()

    def rollback_to(self, name: str) -> None:
        if name not in dict(self.savepoints):
            raise SqlError(6401, f"Cannot roll back {name}. No transaction or savepoint of that name was found.")
        while self.savepoints[-1][0] != name:
            self.savepoints.pop()
        self.undo_to(self.savepoints[-1][1])
        self.partial_rollbacks += 1

    def rollback(self) -> None:
        self.undo_to(0)
        self._end()

    def commit(self) -> None:
        for table in dict.fromkeys(step.table for step in self.steps if isinstance(step, Change)):
            old, new = self.images(table, "old"), self.images(table, "new")
            table.store(without(table.rows, old))
            if new is not None:
                table.append(without(new, old))
            if table.sorted_by:
                table.store(table.rows.sort_by(table.sorted_by))
        for database, (begin, began) in self.begins.items():
            position, now = database.log.flush(), self.session.server.clock.local()
            logged = [
                step
                for step in self.steps
                if not callable(step)
                and step.table.tracked
                and database.find(step.table.schema, step.table.name) is step.table
            ]
            if logged:
                database.log.pending.append(Commit(begin, position, began, now, logged, self.partial_rollbacks))
        self._end()

    def _end(self) -> None:
        if self.depth:
            self.session.server.lock.notify_all()
        self._clear()
