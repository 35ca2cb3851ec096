"""Encoded rows, kept so that a repeated read costs the server next to nothing."""

import threading
from collections.abc import Hashable, Iterator

from airflow_provider_cdc.testing.contract import ResultSet
from airflow_provider_cdc.testing.tds.rows import RowEncoder

Chunk = tuple[int, bytes]  # a number of whole rows, and their bytes
_CHUNK_ROWS = 16_384
_WORTH_KEEPING = 1 << 16


class ReplayCache:
    def __init__(self, capacity: int = 4 << 30) -> None:
        self._capacity = capacity
        self._results: dict[Hashable, tuple[int, list[Chunk]]] = {}  # least recently used first
        self._lock = threading.Lock()

    def chunks(self, result: ResultSet, encoder: RowEncoder) -> Iterator[Chunk]:
        key = (result.cache_key, encoder.metadata)
        size, chunks = self._results.get(key, (0, []))
        if chunks:
            yield from chunks
        else:
            for batch in result.batches():
                for start in range(0, len(batch), _CHUNK_ROWS):
                    rows = batch.slice(start, _CHUNK_ROWS)
                    data = encoder.encode(rows)
                    size += len(data)
                    if result.cache_key is not None and size <= self._capacity:
                        chunks.append((len(rows), data))
                    yield len(rows), data
        if chunks and _WORTH_KEEPING <= size <= self._capacity:
            self._keep(key, size, chunks)

    def _keep(self, key: Hashable, size: int, chunks: list[Chunk]) -> None:
        with self._lock:
            self._results.pop(key, None)
            while size + sum(kept for kept, _ in self._results.values()) > self._capacity:
                del self._results[next(iter(self._results))]
            self._results[key] = size, chunks
