"""One statement's rows into files. A read can run on any connection, in any process."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
import pyarrow as pa

from airflow_provider_cdc import rows as row
from airflow_provider_cdc.exceptions import CdcError
from airflow_provider_cdc.feed.commit import DataFile, Watermark
from airflow_provider_cdc.feed.files import write_files
from airflow_provider_cdc.feed.netting import write_net_files
from airflow_provider_cdc.feed.storage import Storage
from airflow_provider_cdc.sqlserver.captured import CapturedTable
from airflow_provider_cdc.sqlserver.catalog import Bounds
from airflow_provider_cdc.sqlserver.changes import Window, read_changes
from airflow_provider_cdc.sqlserver.client import Client
from airflow_provider_cdc.sqlserver.snapshot import Key, Scan
from airflow_provider_cdc.tables import Mode


class Read(Protocol):
    @property
    def expected_rows(self) -> int: ...

    def run(self, client: Client, storage: Storage) -> list[DataFile]: ...


@dataclass
class Outcome:
    files: list[DataFile] = field(default_factory=list)
    error: CdcError | None = None
    bounds: list[Bounds] = field(default_factory=list)  # before and after, if it ran on another connection

    @property
    def rows(self) -> int:
        return sum(file.rows for file in self.files)


@dataclass(frozen=True)
class ChangesRead:
    prefix: str
    table: CapturedTable
    mode: Mode
    window: Window
    commits: pa.Table
    expected_rows: int

    def run(self, client: Client, storage: Storage) -> list[DataFile]:
        changes = read_changes(client, self.table, self.mode, self.window, self.commits)
        if self.mode == "net":
            return write_net_files(storage, self.prefix, self.table.layout.key_fields, changes)
        return write_files(storage, self.prefix, changes)


@dataclass(frozen=True)
class SnapshotRead:
    prefix: str
    scan: Scan
    mark: Watermark
    after: Key | None = field(repr=False)
    through: Key | None = field(repr=False)
    limit: int | None
    expected_rows: int

    def run(self, client: Client, storage: Storage) -> list[DataFile]:
        return write_files(storage, self.prefix, self._rows(client))

    def _rows(self, client: Client) -> Iterator[pa.Table]:
        _, lsn, time = row.FIELDS
        for piece in self.scan.rows(client, self.after, self.through, self.limit):
            piece = piece.append_column(row.OP, row.operation_names(np.full(len(piece), row.INSERT, np.int8)))
            piece = piece.append_column(lsn, pa.repeat(pa.scalar(bytes(self.mark.lsn), lsn.type), len(piece)))
            yield piece.append_column(time, pa.repeat(pa.scalar(self.mark.time, time.type), len(piece)))
