"""Things that go wrong, on request."""

import re
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from datetime import timedelta

import pyarrow as pa

from airflow_provider_cdc.testing.contract import Event, Message, ResultSet, SqlError


@dataclass(eq=False)
class Fault:
    """A rule in force. A test can assert on ``fired`` to know that the fault happened."""

    pattern: re.Pattern[str]
    action: Callable[[], object]
    moment: str | int  # "login", "cleanup", "before", "after", or a number of rows
    times: int | None
    fired: int = 0


class Faults:
    """Rules about statements apply to network clients only, never to ``Simulator.execute``.

    A ``pattern`` is a regular expression, searched for in the client's SQL without regard to case. A rule acts before
    the statement runs, or with ``after_rows=n`` when n rows have been sent, or with ``after_statement=True`` when it
    has run and the client has not yet been told. It acts ``times`` times; ``None`` means until ``clear``.
    """

    def __init__(self, drop_connections: Callable[[], None]) -> None:
        self.latency = timedelta(0)  # real time, added to each round trip
        self.cleanup_time = timedelta(0)
        self.cleanup_is_silent = False
        self._drop_connections = drop_connections
        self._rules: list[Fault] = []
        self._lock = threading.Lock()

    def fail(
        self,
        pattern: str,
        number: int,
        text: str = "Injected error.",
        *,
        severity: int = 16,
        after_rows: int | None = None,
        after_statement: bool = False,
        times: int | None = 1,
    ) -> Fault:
        """Answer with an error. 1205 also rolls the transaction back; severity 20 closes the connection."""
        action = _raiser(lambda: SqlError(number, text, severity))
        return self.call(pattern, action, after_rows=after_rows, after_statement=after_statement, times=times)

    def disconnect(
        self, pattern: str, *, after_rows: int | None = None, after_statement: bool = False, times: int | None = 1
    ) -> Fault:
        action = _raiser(ConnectionAbortedError)
        return self.call(pattern, action, after_rows=after_rows, after_statement=after_statement, times=times)

    def call(
        self,
        pattern: str,
        callback: Callable[[], object],
        *,
        after_rows: int | None = None,
        after_statement: bool = False,
        times: int | None = 1,
    ) -> Fault:
        """Run ``callback`` while the client waits. It may use the simulator."""
        if after_rows is not None and (after_statement or after_rows < 0):
            raise ValueError("Give either after_rows (0 or more) or after_statement.")
        moment = after_rows if after_rows is not None else "after" if after_statement else "before"
        return self._add(pattern, callback, moment, times)

    def refuse_logins(
        self, number: int = 40613, text: str = "Database is not currently available.", *, times: int | None = 1
    ) -> Fault:
        return self._add("", _raiser(lambda: SqlError(number, text)), "login", times)

    def drop_connections(self) -> None:
        """Hang up on every client now, as a failover does."""
        self._drop_connections()

    def slow_cleanup(self, per_table: timedelta) -> None:
        """The cleanup job spends this long, on the simulator's clock, on each change table and on the LSN mapping."""
        self.cleanup_time = per_table

    def silent_cleanup(self) -> None:
        """The cleanup job sends no event for a table from which it deletes nothing."""
        self.cleanup_is_silent = True

    def fail_cleanup(
        self, table: str = "", number: int = 1222, *, fail_job: bool = False, times: int | None = 1
    ) -> Fault:
        """Cleanup deletes nothing from a table whose name (``dbo_t_CT``, ``lsn_time_mapping``) has this pattern.

        The event carries ``number``. As on a server, the job still succeeds, unless ``fail_job``.
        """
        action = _raiser(lambda: SqlError(number, "Injected error.", 16 if fail_job else 10))
        return self._add(table, action, "cleanup", times)

    def clear(self) -> None:
        self._rules = []
        self.latency = self.cleanup_time = timedelta(0)
        self.cleanup_is_silent = False

    def on_cleanup(self, table: str) -> Message | None:
        try:
            self._fire([rule for rule in self._rules if rule.pattern.search(table)], "cleanup")
        except SqlError as error:
            return error.message
        return None

    def on_login(self) -> None:
        self._fire(self._rules, "login")

    def apply(self, sql: str, run: Callable[[], Iterator[Event]]) -> Iterator[Event]:
        rules = [rule for rule in self._rules if rule.fired != rule.times and rule.pattern.search(sql)]
        stops = sorted({rule.moment for rule in rules if isinstance(rule.moment, int)})
        sent = 0

        def interrupted(result: ResultSet) -> ResultSet:
            def batches() -> Iterator[pa.RecordBatch]:
                nonlocal sent
                if stops[:1] == [0]:
                    self._fire(rules, stops.pop(0))
                for batch in result.batches():
                    while len(batch):
                        head = batch.slice(0, stops[0] - sent) if stops else batch
                        yield head
                        batch, sent = batch.slice(len(head)), sent + len(head)
                        if stops[:1] == [sent]:
                            self._fire(rules, stops.pop(0))

            return replace(result, batches=batches, cache_key=None)

        self._fire(rules, "before")
        for event in run():
            yield interrupted(event) if stops and isinstance(event, ResultSet) else event
        self._fire(rules, "after")

    def _add(self, pattern: str, action: Callable[[], object], moment: str | int, times: int | None) -> Fault:
        rule = Fault(re.compile(pattern, re.IGNORECASE | re.DOTALL), action, moment, times)
        self._rules.append(rule)
        return rule

    def _fire(self, rules: list[Fault], moment: str | int) -> None:
        for rule in rules:
            with self._lock:
                if rule.moment != moment or rule.fired == rule.times:
                    continue
                rule.fired += 1
            rule.action()


def _raiser(error: Callable[[], Exception]) -> Callable[[], None]:
    def action() -> None:
        raise error()

    return action
