"""The transaction log, as far as capture needs it. An LSN is held as its position in the log."""

from collections import deque
from dataclasses import dataclass, field
from datetime import datetime
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

if TYPE_CHECKING:
    from airflow_provider_cdc.testing.engine.storage import Database, Table, TableColumn

_BLOCK = 256  # log records
_LOG_FILE = 0x2A


def lsn_bytes(position: int) -> bytes:
    return _LOG_FILE.to_bytes(4) + (position // _BLOCK * 8).to_bytes(4) + (position % _BLOCK + 1).to_bytes(2)


def lsn_text(lsn: bytes | None) -> str:
    digits = (lsn or bytes(10)).hex().upper()
    return f"{digits[:8]}:{digits[8:16]}:{digits[16:]}"


def lsn_array(positions: Any) -> pa.Array:
    records = np.empty(len(positions), ">u4,>u4,>u2")
    records["f0"], records["f1"], records["f2"] = _LOG_FILE, positions // _BLOCK * 8, positions % _BLOCK + 1
    return binary_array(records, 10)


def binary_array(data: Any, width: int) -> pa.Array:
    """Equal-sized binary values from a NumPy array's bytes."""
    offsets = np.arange(0, data.nbytes + 1, width, dtype=np.int64)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(data.tobytes())]
    return pa.Array.from_buffers(pa.large_binary(), len(offsets) - 1, buffers)


@dataclass
class Change:
    """What one statement did to one table. An update has both images, row for row."""

    database: "Database"
    table: "Table"
    old: pa.Table | None
    new: pa.Table | None
    assigned: frozenset[int] = frozenset()
    deferred: bool = False  # an update carried out as deletes, then inserts
    position: int = 0  # of its first row

    def __len__(self) -> int:
        return len(self.new if self.old is None else self.old)  # type: ignore[arg-type]


@dataclass
class SchemaChange:
    table: "Table"
    text: str
    altered: "TableColumn | None" = None


@dataclass
class Commit:
    begin: int
    position: int
    began: datetime
    time: datetime
    changes: list[Change | SchemaChange]
    partial_rollbacks: int = 0


@dataclass
class Log:
    position: int = 100 * _BLOCK
    pending: deque[Commit] = field(default_factory=deque)  # not yet captured

    def reserve(self, records: int = 1) -> int:
        self.position += records
        return self.position - records

    def flush(self) -> int:
        """Writes a commit record, which ends its block."""
        position = self.position
        self.position += _BLOCK - position % _BLOCK
        return position
