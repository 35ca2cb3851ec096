"""Run reads on up to ``max_connections`` connections."""

from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Self

from airflow_provider_cdc.exceptions import CdcError, FeedError
from airflow_provider_cdc.feed.files import discard
from airflow_provider_cdc.feed.storage import Storage
from airflow_provider_cdc.pipeline.extract.reads import Outcome, Read
from airflow_provider_cdc.pipeline.extract.worker import Worker
from airflow_provider_cdc.sqlserver.client import Client

_WORTH_A_PROCESS = 100_000  # rows


class Readers:
    """The task's own connection, and a process for each further one, started when there is enough to read."""

    def __init__(self, client: Client, storage: Storage, max_connections: int) -> None:
        self._client, self._storage, self._max_connections = client, storage, max_connections
        self._workers: list[Worker] = []
        client.on_cancel = self.close

    def run(self, reads: Sequence[Read]) -> list[Outcome]:
        outcomes = [Outcome() for _ in reads]
        waiting = deque(sorted(range(len(reads)), key=lambda number: -reads[number].expected_rows))

        def drain(run: Callable[[Read], Outcome]) -> None:
            while True:
                try:
                    number = waiting.popleft()
                except IndexError:
                    return
                outcomes[number] = run(reads[number])

        shared_rows = sum(reads[number].expected_rows for number in list(waiting)[1:])
        wanted = min(self._max_connections, len(reads)) - 1 if shared_rows >= _WORTH_A_PROCESS else 0
        self._workers += [Worker(self._client.source, self._storage) for _ in range(wanted - len(self._workers))]
        with ThreadPoolExecutor(max(wanted, 1)) as threads:
            try:
                others = [threads.submit(drain, worker.run) for worker in self._workers[:wanted]]
                drain(self._run_here)
                for other in others:
                    other.result()
            except BaseException:
                waiting.clear()
                self.close()
                discard(self._storage, [file.path for outcome in outcomes for file in outcome.files])
                raise
        return outcomes

    def close(self) -> None:
        workers, self._workers = self._workers, []
        for worker in workers:
            worker.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _run_here(self, read: Read) -> Outcome:
        try:
            return Outcome(read.run(self._client, self._storage))
        except CdcError as error:
            if self._client.cancelled or isinstance(error, FeedError):
                raise
            return Outcome(error=error)
