"""From a window as it was asked for to the LSNs that the server's functions take."""

from dataclasses import dataclass, replace
from datetime import datetime
from typing import Literal, TypeAlias

from airflow_provider_cdc.arguments import as_position
from airflow_provider_cdc.exceptions import CaptureBehindError, ConfigurationError, RetentionGapError
from airflow_provider_cdc.lsn import Lsn
from airflow_provider_cdc.sqlserver.capture import captured_through
from airflow_provider_cdc.sqlserver.catalog import CaptureInstance
from airflow_provider_cdc.sqlserver.instances import Lookup, min_lsn

Edge: TypeAlias = Lsn | datetime | Literal["earliest", "latest"]


@dataclass(frozen=True)
class Span:
    """An LSN at either end is included. Of times, ``start`` is included and ``end`` is not."""

    start: Edge
    end: Edge

    @classmethod
    def parse(cls, start: object, end: object) -> "Span":
        first, last = _edge("start", start, "earliest"), _edge("end", end, "latest")
        lsns = isinstance(first, Lsn) and isinstance(last, Lsn) and first > last.next()
        if lsns or (isinstance(first, datetime) and isinstance(last, datetime) and first > last):
            raise ConfigurationError(f"The window's start, {first}, is after its end, {last}.")
        return cls(first, last)

    def last_lsn(self, lookup: Lookup) -> Lsn:
        end, newest = self.end, lookup.bounds.max_lsn
        if isinstance(end, datetime):
            # In this order: an entry that capture adds between the two calls must not fall inside the window.
            through = captured_through(lookup.client, lookup.timeline, end)
            beyond = lookup.timeline.first_at_or_after(end)
            last = beyond.previous() if beyond else through
        else:
            last = newest if isinstance(end, str) else end if newest and end <= newest else None
        if last is None:
            raise CaptureBehindError(
                f"Capture has not reached the window's end, {end}; its newest LSN is {newest}. Put CdcCaptureSensor "
                "before this task, or retry. If it lasts, check that the capture job is running."
            )
        return last

    def first_lsn(self, lookup: Lookup, instance: CaptureInstance, last: Lsn) -> Lsn:
        """It is above ``last`` if the window is empty."""
        start = self.start
        if not isinstance(start, datetime):
            low = min_lsn(lookup.client, instance)
            first = low if isinstance(start, str) else start
            require_retained(instance, first, low, first >= low)
            return first
        # In a timeline that cleanup has cut, this finds the oldest entry left. So read the low watermark after it.
        first = lookup.timeline.first_at_or_after(start) or last.next()
        low = min_lsn(lookup.client, instance)
        oldest = lookup.timeline.start_of(replace(instance, start_lsn=low))
        require_retained(instance, start, oldest, start >= oldest)
        return max(first, low)  # entries between its creation and its first LSN belong to other tables


def require_retained(instance: CaptureInstance, start: object, oldest: object, retained: bool) -> None:
    if not retained:
        raise RetentionGapError(
            f"The window starts at {start}, but capture instance {instance.name} holds changes only from {oldest}: "
            "cleanup has removed the older ones, or CDC was enabled later. Use start='earliest' for what is left. "
            "To keep changes for longer, raise the retention with CdcConfigureJobsOperator."
        )


def _edge(argument: str, value: object, word: Literal["earliest", "latest"]) -> Edge:
    typed = str(value).strip().lower()
    if typed.isalpha() and typed != word:
        raise ConfigurationError(f"{argument} must be an LSN, a time or {word!r}, not {value!r}.")
    return word if typed == word else as_position(argument, value)
