"""What a commit holds. These classes are the stored format: later releases must read what they write today."""

from datetime import datetime
from typing import Literal

import msgspec

from airflow_provider_cdc.lsn import Lsn
from airflow_provider_cdc.tables import Mode

FORMAT = 1
Kind = Literal["snapshot", "net", "all"]


class _Record(msgspec.Struct, frozen=True, omit_defaults=True):
    pass


class DataFile(_Record, frozen=True):
    path: str  # relative to the feed
    rows: int
    size: int


class BatchEntry(_Record, frozen=True):
    """One table's rows from after ``from_lsn`` up to ``to_lsn``. A snapshot has its LSN in both."""

    kind: Kind
    layout: str
    from_lsn: Lsn
    to_lsn: Lsn
    files: tuple[DataFile, ...]
    previous: int = 0  # the commit with this table's batch before this one
    reason: str | None = None  # why a snapshot was taken


class Origin(_Record, frozen=True):
    """What a watermark is a position in."""

    database: str
    recovery_fork: str | None
    table: str
    object_id: int
    capture_instance: str
    instance_created: datetime
    altered_columns: int = 0


class PendingSnapshot(_Record, frozen=True):
    """Chunks of a snapshot that readers do not see yet. Its LSN is the table's watermark."""

    layout: str
    reason: str
    files: tuple[DataFile, ...] = ()


class Watermark(_Record, frozen=True):
    lsn: Lsn
    stamp: datetime | None = None  # as the server recorded it; another stamp at this LSN means another history
    time: datetime | None = None  # the same in UTC


class TableState(_Record, frozen=True):
    folder: str
    origin: Origin
    layout: str
    mode: Mode
    watermark: Watermark
    # The commit and the run that last moved this table. A run commits only onto the version that it planned on.
    version: int
    writer: str
    target: str | None = None
    last_batch: int = 0  # the commit with this table's newest batch
    rows: int = 0  # in all of its batches so far
    snapshot: PendingSnapshot | None = None
    reload: str | None = None  # why the next run must take a snapshot


class Base(_Record, frozen=True):
    """Pruning has folded a table's batches up to commit ``through`` into one, whose entry is in ``commit``."""

    commit: int
    through: int


class ClaimedEntry(_Record, frozen=True):
    """One table of a claim. Ack makes ``position`` the consumer's own."""

    layout: str
    replace: bool
    position: int
    files: tuple[DataFile, ...]


class ClaimEntry(_Record, frozen=True):
    """What a consumer is loading."""

    number: int  # the commit that opened it
    run: str
    folder: str
    tables: dict[str, ClaimedEntry]


class Consumer(_Record, frozen=True):
    positions: dict[str, int] = {}  # for each table, the commit of the last batch that the consumer has finished
    patterns: tuple[str, ...] = ()  # pruning also waits for it at tables that match and join the feed later
    version: int = 0  # the commit that last touched it. Work that began on another version does not count.
    claim: ClaimEntry | None = None
    is_target: bool = False  # its positions here are a copy of those that it keeps itself


class Commit(msgspec.Struct):
    """The whole state of the feed, and the batches that this commit adds."""

    format: int
    feed_id: str
    number: int
    attempt: str
    time: datetime
    operation: str
    tables: dict[str, TableState] = {}
    batches: dict[str, BatchEntry] = {}
    bases: dict[str, Base] = {}
    consumers: dict[str, Consumer] = {}
