"""What stands between network clients and the engine: the record of their statements, and the faults."""

import json
import os
import re
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from airflow_provider_cdc.testing.contract import Engine, Event, Session
from airflow_provider_cdc.testing.faults import Faults
from airflow_provider_cdc.testing.tds.channel import BATCH, TRANSACTION

_TEXT = r"(?:N'((?:[^']+|'')*+)'|(@\w+))"
_DYNAMIC_SQL = re.compile(rf"sp_executesql\s+(?:@\w+\s*=\s*)?{_TEXT}", re.IGNORECASE)


class Traffic:
    def __init__(self, engine: Engine, faults: Faults) -> None:
        self.statements: list[str] = []
        self.requests = 0
        self._engine, self._faults = engine, faults
        self._saved: set[str] = set()
        self._lock = threading.Lock()

    def login(self, user: str, password: str, database: str) -> Session:
        self._faults.on_login()
        return self._engine.login(user, password, database)

    def round_trip(self) -> None:
        if self._faults.latency:
            time.sleep(self._faults.latency.total_seconds())

    def intercept(
        self, sql: str, kind: int, run: Callable[[], Iterator[Event]], bound: Mapping[str, object]
    ) -> Iterator[Event]:
        texts = [sql, *_dynamic_sql(sql, bound)] if kind == BATCH else []
        with self._lock:
            self.requests += kind != TRANSACTION
            self.statements += texts
            self._save(texts)
        return self._faults.apply("\n".join(texts) or sql, run)

    def _save(self, texts: list[str]) -> None:
        new = [text for text in texts if text not in self._saved]
        if new and (folder := os.environ.get("CDC_SIMULATOR_STATEMENTS")):
            self._saved.update(new)
            Path(folder).mkdir(parents=True, exist_ok=True)
            with Path(folder, f"{os.getpid()}.jsonl").open("a") as file:
                file.writelines(json.dumps(text) + "\n" for text in new)


def _dynamic_sql(sql: str, bound: Mapping[str, object]) -> Iterator[str]:
    """What a batch gives to sp_executesql: a literal, a parameter, or a variable that is declared with either."""
    for literal, name in _DYNAMIC_SQL.findall(sql):
        if name and (declared := re.search(rf"{name}\s+nvarchar\(\w+\)\s*=\s*{_TEXT}", sql, re.IGNORECASE)):
            literal, name = declared.groups()
        if text := bound.get(name) if name else literal.replace("''", "'"):
            yield str(text)
