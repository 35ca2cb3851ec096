"""The ring buffer and event file targets. Files are kept in memory."""

import fnmatch
import itertools
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any
from xml.sax.saxutils import quoteattr

from airflow_provider_cdc.testing.contract import SqlError
from airflow_provider_cdc.testing.xevents.events import Occurrence

OPTIONS: dict[str, dict[str, object]] = {
    "ring_buffer": {"max_memory": 0, "max_events_limit": 1000},
    "event_file": {"filename": None, "max_file_size": 1024, "max_rollover_files": 5},
}
_XML_CHARACTERS = (4 << 20) // 2
_LOG_FOLDER = "/var/opt/mssql/log/"
_FILE_HEADER = 5632


class RingBuffer:
    def __init__(self, options: Mapping[str, Any]) -> None:
        self._events: deque[Occurrence] = deque()
        self._most_events = options["max_events_limit"] or float("inf")
        self._most_bytes = options["max_memory"] * 1024 or float("inf")
        self._processed = self._bytes = 0

    def write(self, events: list[Occurrence]) -> None:
        self._events += events
        self._processed += len(events)
        self._bytes += sum(event.size for event in events)
        while len(self._events) > self._most_events or self._bytes > self._most_bytes:
            self._bytes -= self._events.popleft().size

    def xml(self) -> str:
        shown, characters = [], 0
        for event in self._events:
            text = event.xml(typed=True)
            if (characters := characters + len(text)) > _XML_CHARACTERS:
                break
            shown.append(text)
        return (
            f'<RingBufferTarget truncated="{int(len(shown) < len(self._events))}" processingTime="0" '
            f'totalEventsProcessed="{self._processed}" eventCount="{len(self._events)}" droppedCount="0" '
            f'memoryUsed="{self._bytes}">{"".join(shown)}</RingBufferTarget>'
        )


@dataclass
class _File:
    size: int = _FILE_HEADER
    blocks: dict[int, list[Occurrence]] = field(default_factory=dict)  # by offset


class Disk:
    """The server's event files, oldest first. They outlive their session."""

    def __init__(self) -> None:
        self.files: dict[str, _File] = {}
        self.serials = itertools.count(134_000_000_000_000_000, 10_000)

    def matching(self, path: str) -> list[str]:
        pattern = _full_path(path).lower().replace("[", "[[]")
        pattern += "*" * pattern.startswith("https://")  # blob storage takes a prefix
        return [name for name in self.files if fnmatch.fnmatchcase(name.lower(), pattern)]

    def read(self, path: str, first_file: str | None, offset: int | None) -> Iterator[tuple[str, int, Occurrence]]:
        """The events after the block at ``offset``."""
        if (first_file is None) != (offset is None):
            raise SqlError(25719, "Initial file name and initial offset must be specified as a pair.")
        blocks = [(name, start) for name in self.matching(path) for start in self.files[name].blocks]
        if first_file is not None and offset is not None:
            if (first_file, offset) not in blocks:
                raise SqlError(
                    25722,
                    f'The offset {offset} is invalid for log file "{first_file}". '
                    "Specify an offset that exists in the log file and retry your query.",
                )
            blocks = blocks[blocks.index((first_file, offset)) + 1 :]
        return ((name, start, event) for name, start in blocks for event in self.files[name].blocks[start])


class EventFile:
    def __init__(self, options: Mapping[str, Any], disk: Disk) -> None:
        self._disk, self._stem = disk, _full_path(options["filename"]).removesuffix(".xel")
        self._most_bytes = options["max_file_size"] << 20 or float("inf")
        self._most_files = options["max_rollover_files"]
        self._roll_over()

    def write(self, events: list[Occurrence]) -> None:
        start = self._file.size
        for event in events:
            if self._file.size + event.size > self._most_bytes:
                self._roll_over()
                start = self._file.size
            self._file.blocks.setdefault(start, []).append(event)
            self._file.size += event.size

    def xml(self) -> str:
        return f'<EventFileTarget truncated="0"><File name={quoteattr(self._name)}/></EventFileTarget>'

    def _roll_over(self) -> None:
        self._name = f"{self._stem}_0_{next(self._disk.serials)}.xel"
        self._file = self._disk.files[self._name] = _File()
        for name in self._disk.matching(f"{self._stem}_0_*.xel")[: -self._most_files or 0]:
            del self._disk.files[name]


def _full_path(path: str) -> str:
    return path if "/" in path or "\\" in path else _LOG_FOLDER + path
