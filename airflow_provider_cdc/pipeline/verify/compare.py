"""
Compare two streams of rows by key and value, in bounded memory and whatever their order.

A copy is mostly in the order of the snapshot that it came from, so rows are matched as they stream by. Only those
that find no partner nearby wait on disk.
"""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from airflow_provider_cdc.feed.partitions import Spill

DIFFERENCE = "_cdc_difference"
COLUMNS = "_cdc_columns"
MISSING, EXTRA, DIFFERENT = KINDS = ("missing", "extra", "different")
SPILL_BYTES = 24 << 20
_WINDOW_BYTES = 6 << 20
Rows = NDArray[np.int64]


class Comparison:
    """Its differences are rows of the key, the kind of difference, and the columns that differ."""

    def __init__(self, schema: pa.Schema, key: Sequence[str]) -> None:
        self._schema, self._key = schema, list(key)
        own = [pa.field(DIFFERENCE, pa.large_string()), pa.field(COLUMNS, pa.list_(pa.large_string()))]
        self.schema = pa.schema([*map(schema.field, key), *own])
        self.source_rows = 0

    def differences(self, source: Iterable[pa.Table], copy: Iterable[pa.Table]) -> Iterator[pa.Table]:
        left, right = (_Side(pieces, self._schema, self._key) for pieces in (source, copy))
        while left.fill() | right.fill():
            shared = min(len(left.window), len(right.window))
            if shared and left.window.slice(0, shared).equals(right.window.slice(0, shared)):
                left.window, right.window = left.window.slice(shared), right.window.slice(shared)
                continue
            in_left, in_right = _matches(left.window, right.window, self._key)
            yield self._different(left.window.take(in_left), right.window.take(in_right))
            left.move_past(in_left)
            right.move_past(in_right)
        self.source_rows = left.rows
        for pair in left.unmatched.paired_with(right.unmatched):
            ours, theirs = (pa.concat_tables([self._schema.empty_table(), *pieces]) for pieces in pair)
            in_left, in_right = _matches(ours, theirs, self._key)
            yield self._different(ours.take(in_left), theirs.take(in_right))
            yield self._labelled(_without(ours.select(self._key), in_left), MISSING)
            yield self._labelled(_without(theirs.select(self._key), in_right), EXTRA)

    def _different(self, ours: pa.Table, theirs: pa.Table) -> pa.Table:
        names = [name for name in self._schema.names if not ours[name].equals(theirs[name])]
        if not names:
            return self.schema.empty_table()
        unequal = np.column_stack([_unequal(ours[name], theirs[name]) for name in names])
        counts = unequal.sum(axis=1)
        offsets = np.concatenate([[0], counts[counts > 0].cumsum()]).astype(np.int32)
        columns = pa.ListArray.from_arrays(offsets, pa.array(names, pa.large_string()).take(unequal.nonzero()[1]))
        return self._labelled(ours.select(self._key).filter(counts > 0), DIFFERENT, columns)

    def _labelled(self, keys: pa.Table, kind: str, columns: pa.Array | None = None) -> pa.Table:
        kinds = pa.repeat(pa.scalar(kind, pa.large_string()), len(keys))
        columns = pa.nulls(len(keys), self.schema.field(COLUMNS).type) if columns is None else columns
        return pa.table([*keys.columns, kinds, columns], schema=self.schema)


def excluding(rows: Spill, keys: Iterable[pa.Table]) -> Spill:
    """The rows whose key is not among ``keys``."""
    unwanted, left = Spill(rows.key, rows.budget), Spill(rows.key, rows.budget)
    for piece in keys:
        unwanted.add(piece.select(rows.key))
    for ours, theirs in rows.paired_with(unwanted):
        for piece in ours:
            if theirs:
                distinct = pa.concat_tables(theirs).group_by(rows.key, use_threads=False).aggregate([])
                piece = _without(piece, _join(piece, distinct, rows.key)[0])
            left.add(piece)
    return left


class _Side:
    def __init__(self, pieces: Iterable[pa.Table], schema: pa.Schema, key: Sequence[str]) -> None:
        self._pieces = (piece.select(schema.names) for piece in pieces)
        self.window = schema.empty_table()
        self.unmatched = Spill(key, SPILL_BYTES)
        self.rows = 0

    def fill(self) -> bool:
        """Whether there are rows to compare."""
        while self.window.nbytes < _WINDOW_BYTES and (piece := next(self._pieces, None)) is not None:
            self.window = pa.concat_tables([self.window, piece] if len(self.window) else [piece])
            self.rows += len(piece)
        return len(self.window) > 0

    def move_past(self, matched: Rows) -> None:
        """Rows after the last match may yet meet their partners. Those before it have been overtaken."""
        end = matched.max() + 1 if len(matched) else len(self.window)
        self.unmatched.add(_without(self.window.slice(0, end), matched))
        self.window = self.window.slice(end)


def _matches(left: pa.Table, right: pa.Table, key: Sequence[str]) -> tuple[Rows, Rows]:
    """The row numbers of pairs with equal keys. Of rows that repeat a key on the right, one is paired."""
    in_left, in_right = _join(left, right, key)
    partners = np.full(len(left), -1)
    partners[in_left] = in_right
    in_left = np.flatnonzero(partners >= 0)
    return in_left, partners[in_left]


def _join(left: pa.Table, right: pa.Table, key: Sequence[str]) -> tuple[Rows, Rows]:
    names = [f"key{number}" for number in range(len(key))]  # a join would take a dot in a name for a path
    ours, theirs = (
        pa.table([*rows.select(key).columns, np.arange(len(rows))], [*names, side])
        for side, rows in (("left", left), ("right", right))
    )
    pairs = ours.join(theirs, names, join_type="inner", use_threads=False)
    return pairs["left"].to_numpy(), pairs["right"].to_numpy()


def _without(rows: pa.Table, numbers: Rows) -> pa.Table:
    stays = np.ones(len(rows), np.bool_)
    stays[numbers] = False
    return rows.filter(stays)


def _unequal(ours: pa.ChunkedArray, theirs: pa.ChunkedArray) -> NDArray[np.bool_]:
    one_is_null = pc.xor(pc.is_null(ours), pc.is_null(theirs))
    flags: NDArray[np.bool_] = pc.coalesce(pc.not_equal(ours, theirs), one_is_null).to_numpy()
    return flags
