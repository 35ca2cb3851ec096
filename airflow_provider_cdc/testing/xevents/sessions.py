"""Event sessions, and the way from an event to their targets."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from airflow_provider_cdc.testing.engine import Database, Server
from airflow_provider_cdc.testing.xevents.events import Occurrence, events_of
from airflow_provider_cdc.testing.xevents.predicates import Predicate
from airflow_provider_cdc.testing.xevents.targets import Disk, EventFile, RingBuffer

DEFAULT_OPTIONS = {
    "MAX_MEMORY": 4096,  # KB
    "EVENT_RETENTION_MODE": "ALLOW_SINGLE_EVENT_LOSS",
    "MAX_DISPATCH_LATENCY": 30,  # seconds; 0 is INFINITE
    "MAX_EVENT_SIZE": 0,
    "MEMORY_PARTITION_MODE": "NONE",
    "TRACK_CAUSALITY": "OFF",
    "STARTUP_STATE": "OFF",
}
_BUFFER_EVENTS = 5000


@dataclass(frozen=True)
class Subscription:
    actions: list[str]
    predicate: Predicate | None
    predicate_text: str | None


@dataclass
class EventSession:
    id: int
    name: str
    events: dict[str, Subscription] = field(default_factory=dict)
    targets: dict[str, dict[str, Any]] = field(default_factory=dict)  # the options that were set
    options: dict[str, Any] = field(default_factory=DEFAULT_OPTIONS.copy)
    started: datetime | None = None
    open_targets: dict[str, RingBuffer | EventFile] = field(default_factory=dict)
    buffered: list[Occurrence] = field(default_factory=list)

    def flush(self) -> None:
        for target in self.open_targets.values():
            target.write(self.buffered)
        self.buffered = []

    def dispatch(self, now: datetime) -> None:
        """Flush if the oldest event has waited long enough, or the buffer is full."""
        latency = self.options["MAX_DISPATCH_LATENCY"] or float("inf")
        if self.buffered and (
            (now - self.buffered[0].time).total_seconds() >= latency or len(self.buffered) >= _BUFFER_EVENTS
        ):
            self.flush()


class ExtendedEvents:
    def __init__(self, server: Server) -> None:
        self.server = server
        self.known = events_of(server.version)
        self.sessions: dict[str, EventSession] = {}  # by name in lower case
        self.disk = Disk()
        self.ids = itertools.count(65536)
        self._sequence = itertools.count(1)

    def running(self) -> list[EventSession]:
        return [session for session in self.sessions.values() if session.started]

    def listening(self, event: str) -> list[EventSession]:
        return [session for session in self.running() if event in session.events]

    def fire(self, event: str, database: Database, values: Mapping[str, object]) -> None:
        for session in self.listening(event):
            now, subscription = self.server.clock.now(), session.events[event]
            data = {name: values[name] for name in self.known[event]}
            context = {
                "sqlserver.database_id": database.id,
                "sqlserver.database_name": database.name,
                "package0.event_sequence": next(self._sequence),
            }
            if not subscription.predicate or subscription.predicate(data | context):
                session.dispatch(now)
                session.buffered.append(Occurrence(event, now, data, {a: context[a] for a in subscription.actions}))
