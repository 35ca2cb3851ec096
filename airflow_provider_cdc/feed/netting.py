"""
Net changes: the last row of each key, labelled from the key's first and last operation.

Keys compare as exact values, and a before image counts as a delete of its own key. Unlike the server's function,
a key that is inserted and then deleted stays as a delete, since a snapshot may have seen it in between.
"""

import tempfile
from collections.abc import Iterable, Iterator, Sequence
from typing import IO

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from airflow_provider_cdc.feed.commit import DataFile
from airflow_provider_cdc.feed.files import discard, read_file, write_files
from airflow_provider_cdc.feed.partitions import PARTITIONS, partition_numbers
from airflow_provider_cdc.feed.storage import Storage
from airflow_provider_cdc.rows import BEFORE_UPDATE, DELETE, INSERT, UPDATE, Codes, operation_codes, with_operations

DROPPED = 0
_KEY_BYTES = 24 << 20  # beyond this, keys wait on disk
Flags = NDArray[np.bool_]


class Netter:
    """Takes keys in the order of their changes, and says what becomes of each row. It keeps a few bytes a row."""

    def __init__(self, key: Sequence[str]) -> None:
        self._key = list(key)
        self._held: list[pa.Table] = []
        self._held_bytes = self._rows = 0
        self._opens: list[Flags] = []
        self._closes: list[Flags] = []
        self._spill: tuple[IO[bytes], pa.RecordBatchFileWriter] | None = None

    def add(self, rows: pa.Table, opens: Flags, closes: Flags) -> None:
        """``opens`` marks rows whose key did not exist just before, ``closes`` those whose key is gone just after."""
        numbers = np.arange(self._rows, self._rows + len(rows))
        keys = pa.table([*rows.select(self._key).columns, numbers], [*map(str, range(len(self._key))), "row"])
        self._rows += len(rows)
        self._opens.append(opens)
        self._closes.append(closes)
        self._held.append(keys)
        self._held_bytes += keys.get_total_buffer_size()
        if self._held_bytes > _KEY_BYTES:
            self._spill_held()

    def finish(self) -> tuple[Codes, Flags]:
        """Each row's net operation or DROPPED, and for the rows that stay, whether their key was new."""
        opens, closes = (np.concatenate([np.empty(0, np.bool_), *flags]) for flags in (self._opens, self._closes))
        labels, new = np.zeros(self._rows, np.int8), np.zeros(self._rows, np.bool_)
        for keys in self._partitions():
            groups = keys.group_by(keys.column_names[:-1], use_threads=False)
            ends = groups.aggregate([("row", "min"), ("row", "max")])
            first, last = ends["row_min"].to_numpy(), ends["row_max"].to_numpy()
            new[last] = opens[first]
            labels[last] = np.where(closes[last], DELETE, np.where(opens[first], INSERT, UPDATE))
        return labels, new

    def _spill_held(self) -> None:
        keys = pa.concat_tables(self._held).combine_chunks().to_batches()[0]
        self._held, self._held_bytes = [], 0
        if not self._spill:
            file = tempfile.TemporaryFile()  # noqa: SIM115 - it has no name, so even a killed task leaves nothing
            self._spill = file, pa.ipc.new_file(file, keys.schema)
        numbers = partition_numbers(keys.columns[:-1])
        keys = keys.take(np.argsort(numbers, kind="stable"))
        counts = np.bincount(numbers, minlength=PARTITIONS)
        for end, count in zip(counts.cumsum(), counts, strict=True):
            self._spill[1].write_batch(keys.slice(end - count, count))

    def _partitions(self) -> Iterator[pa.Table]:
        if not self._spill:
            yield from [pa.concat_tables(self._held)] if self._held else []
            return
        if any(map(len, self._held)):
            self._spill_held()
        file, writer = self._spill
        with file:
            writer.close()
            reader = pa.ipc.open_file(file)
            for partition in range(PARTITIONS):
                batches = range(partition, reader.num_record_batches, PARTITIONS)
                yield pa.Table.from_batches(map(reader.get_batch, batches))


def effects(pieces: Iterable[pa.Table]) -> Iterator[tuple[pa.Table, Flags, Flags]]:
    """Each piece with the ``opens`` and ``closes`` of its rows."""
    previous = np.zeros(1, np.int8)
    for piece in pieces:
        codes = operation_codes(piece)
        before = np.concatenate([previous, codes])
        previous = before[-1:]
        yield piece, (codes == INSERT) | (before[:-1] == BEFORE_UPDATE), (codes == DELETE) | (codes == BEFORE_UPDATE)


def relabelled(pieces: Iterable[pa.Table], labels: Codes) -> Iterator[pa.Table]:
    """The rows that stay, with their net operations."""
    start = 0
    for piece in pieces:
        own = labels[start : start + len(piece)]
        start += len(piece)
        stays = own != DROPPED
        yield with_operations(piece if stays.all() else piece.filter(stays), own[stays])


def write_net_files(storage: Storage, prefix: str, key: Sequence[str], pieces: Iterable[pa.Table]) -> list[DataFile]:
    """
    Write the net rows of a stream of changes.

    Each piece is netted alone and written while the next one arrives. Afterwards only the files in which
    another piece made a difference are written again.
    """
    whole = Netter(key)
    written: list[Codes] = []

    def netted() -> Iterator[pa.Table]:
        for piece, opens, closes in effects(pieces):
            alone = Netter(key)
            alone.add(piece, opens, closes)
            labels, new = alone.finish()
            (rows,), stays = relabelled([piece], labels), labels != DROPPED
            whole.add(rows, new[stays], closes[stays])
            written.append(labels[stays])
            yield rows

    drafts = write_files(storage, prefix, netted())
    if len(written) < 2:
        return drafts
    files: list[DataFile] = []
    try:
        ends = np.cumsum([draft.rows for draft in drafts])[:-1]
        before, after = np.split(np.concatenate(written), ends), np.split(whole.finish()[0], ends)
        for draft, old, labels in zip(drafts, before, after, strict=True):
            if np.array_equal(old, labels):
                files.append(draft)
            elif labels.any():
                files += write_files(storage, prefix, relabelled(read_file(storage, draft), labels))
    except BaseException:
        discard(storage, {file.path for file in (*drafts, *files)})
        raise
    discard(storage, [draft.path for draft in drafts if draft not in files])
    return files
