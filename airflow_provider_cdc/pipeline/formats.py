"""Files for people and other tools: Parquet and JSON Lines."""

from collections.abc import Iterable
from pathlib import Path

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from airflow_provider_cdc.rows import LSN, SEQVAL

_ROWS_AT_ONCE = 4096


def write_parquet(path: Path, schema: pa.Schema, pieces: Iterable[pa.Table]) -> int:
    """Gives the number of rows."""
    rows = 0
    with pq.ParquetWriter(path, schema, write_page_checksum=True) as writer:
        for piece in pieces:
            writer.write_table(piece)
            rows += len(piece)
    return rows


def write_jsonl(path: Path, schema: pa.Schema, pieces: Iterable[pa.Table]) -> int:
    """Decimals are strings, so that no reader rounds them. Binary values are base64, and LSNs hexadecimal."""
    rows, encoder = 0, msgspec.json.Encoder()
    lsns = [name for name in (LSN, SEQVAL) if name in schema.names]
    with path.open("wb") as file:
        for batch in (batch for piece in pieces for batch in piece.to_batches(_ROWS_AT_ONCE)):
            records = batch.to_pylist()
            for record in records:
                record.update({name: f"0x{record[name].hex().upper()}" for name in lsns})
            file.write(encoder.encode_lines(records))
            rows += len(records)
    return rows


WRITERS = {"parquet": write_parquet, "jsonl": write_jsonl}
