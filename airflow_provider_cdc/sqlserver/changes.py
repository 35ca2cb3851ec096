"""Reading change tables. Every statement is a seek on a change table's clustered index."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from airflow_provider_cdc import rows as row
from airflow_provider_cdc.columns import INTEGER_TYPES
from airflow_provider_cdc.lsn import Lsn
from airflow_provider_cdc.sqlserver.captured import CapturedTable
from airflow_provider_cdc.sqlserver.catalog import CaptureInstance
from airflow_provider_cdc.sqlserver.client import Client
from airflow_provider_cdc.sqlserver.projection import select_list
from airflow_provider_cdc.sqlserver.statement import Statement
from airflow_provider_cdc.sqlserver.timeline import times_at
from airflow_provider_cdc.tables import Mode

_PROBES_PER_STATEMENT = 500
# Without the command id, SET id = id + 1 can net a live key to a delete.
_ORDER = "[__$start_lsn], [__$command_id], [__$seqval], [__$operation]"
# Types whose equal values have equal bytes, so that the update mask surely tells whether a key changed.
_PLAIN_KEYS = frozenset({*INTEGER_TYPES, "decimal", "numeric", "uniqueidentifier", "date", "datetime", "datetime2"})


@dataclass(frozen=True)
class Window:
    """An instance's changes from after ``after`` up to ``through``."""

    instance: CaptureInstance
    after: Lsn
    through: Lsn


@dataclass(frozen=True)
class Extent:
    """The first change rows of a window, up to a limit."""

    rows: int
    first: Lsn
    last: Lsn


def probe(client: Client, windows: Sequence[Window], limit: int = 1) -> list[Extent | None]:
    """For each window its first ``limit`` rows, or None if it is empty. One statement serves hundreds of tables."""
    extents: list[Extent | None] = [None] * len(windows)
    for start in range(0, len(windows), _PROBES_PER_STATEMENT):
        some = windows[start : start + _PROBES_PER_STATEMENT]
        lsns = dict.fromkeys(lsn for window in some for lsn in (window.after, window.through))
        names = {lsn: f"lsn{number}" for number, lsn in enumerate(lsns)}
        text = " UNION ALL ".join(
            f"SELECT {number} AS number, COUNT_BIG(*) AS total, MIN(lsn) AS first_lsn, MAX(lsn) AS last_lsn FROM ("
            f"SELECT TOP (@limit) [__$start_lsn] AS lsn FROM {window.instance.change_table.quoted} "
            f"WHERE [__$start_lsn] > @{names[window.after]} AND [__$start_lsn] <= @{names[window.through]} "
            "ORDER BY [__$start_lsn]) AS c"
            for number, window in enumerate(some, start)
        )
        for found in client.rows(text, limit=limit, **{name: lsn for lsn, name in names.items()}):
            if found["total"]:
                extents[found["number"]] = Extent(found["total"], Lsn(found["first_lsn"]), Lsn(found["last_lsn"]))
    return extents


def read_changes(
    client: Client, table: CapturedTable, mode: Mode, window: Window, commits: pa.Table
) -> Iterator[pa.Table]:
    """A window's change rows in their true order, as feed rows. ``commits`` gives their times."""
    own = {"[__$operation]": pa.field(row.OP, pa.int8()), "[__$start_lsn]": pa.field(row.LSN, pa.binary(10))}
    if mode == "all":
        own["[__$command_id]"] = pa.field(row.COMMAND_ID, pa.int32())
        own["[__$seqval]"] = pa.field(row.SEQVAL, pa.binary(10))
        own["[__$update_mask]"] = pa.field(row.CHANGED_COLUMNS, pa.large_binary())
    statement = Statement(
        f"SELECT {select_list(table.layout, stored_as=table.stored_as)}, {', '.join(own)} "
        f"FROM {window.instance.change_table.quoted} WHERE [__$start_lsn] > @after AND [__$start_lsn] <= @through"
        f"{_needed_for_netting(table) if mode == 'net' else ''} ORDER BY {_ORDER}",
        {"after": window.after, "through": window.through},
    )
    width = len(table.layout.schema)
    for piece in client.stream(statement, pa.schema([*table.layout.schema, *own.values()])):
        piece = row.with_operations(piece, piece[row.OP].to_numpy())
        piece = piece.add_column(width + 2, row.COMMIT_TIME, times_at(piece[row.LSN], commits))
        if mode == "all":
            names = changed_columns(piece[row.CHANGED_COLUMNS], table.ordinals)
            piece = piece.set_column(piece.num_columns - 1, row.CHANGED_COLUMNS, names)
        yield piece


def changed_columns(masks: pa.ChunkedArray, ordinals: Mapping[str, int]) -> pa.Array:
    """Update masks as lists of names. A mask is one big-endian number, in which ordinal n is bit n - 1."""
    encoded = masks.combine_chunks().dictionary_encode()
    size = (max(ordinals.values()) + 7) // 8
    distinct = b"".join(mask[::-1].ljust(size, b"\0")[:size] for mask in encoded.dictionary.to_pylist())
    bits = np.unpackbits(np.frombuffer(distinct, np.uint8).reshape(-1, size), axis=1, bitorder="little")
    changed = bits[:, [ordinal - 1 for ordinal in ordinals.values()]]
    offsets = np.concatenate([[0], changed.sum(axis=1).cumsum()]).astype(np.int32)
    names = pa.DictionaryArray.from_arrays(changed.nonzero()[1].astype(np.int16), pa.array(ordinals, pa.large_string()))
    return pa.ListArray.from_arrays(offsets, names).take(encoded.indices)


def _needed_for_netting(table: CapturedTable) -> str:
    """A before image matters only if the key changed. Leaving out the others halves what updates send."""
    if any(column.type not in _PLAIN_KEYS for column in table.layout.key_columns):
        return ""
    key_changed = " OR ".join(
        f"CAST(SUBSTRING([__$update_mask], DATALENGTH([__$update_mask]) - {byte}, 1) AS int) & {1 << bit} <> 0"
        for byte, bit in (divmod(table.ordinals[name] - 1, 8) for name in table.layout.key)
    )
    return f" AND ([__$operation] <> 3 OR {key_changed})"
