"""Consumers: named readers whose positions the feed keeps, so that pruning waits for them."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING

from msgspec.structs import replace

from airflow_provider_cdc.arguments import as_list, suggestion
from airflow_provider_cdc.exceptions import ConfigurationError, ConflictError
from airflow_provider_cdc.feed.batch import Batch
from airflow_provider_cdc.feed.commit import Commit, Consumer
from airflow_provider_cdc.tables import NamePattern, TableName

if TYPE_CHECKING:
    from airflow_provider_cdc.feed.feed import Feed


def consumer_name(typed: object, commit: Commit) -> str:
    """The feed's spelling of a name. Another letter case must not start a second consumer from the beginning."""
    name = typed.strip() if isinstance(typed, str) else ""
    if not name:
        raise ConfigurationError(f"A consumer needs a name, such as 'snowflake', not {typed!r}.")
    alike = (known for known in commit.consumers if known.lower() == name.lower())
    return name if name in commit.consumers else next(alike, name)


def known_consumer(typed: object, commit: Commit) -> str:
    name = consumer_name(typed, commit)
    if name not in commit.consumers:
        hint = suggestion(name, commit.consumers) or f" It has: {', '.join(commit.consumers) or 'none'}."
        raise ConfigurationError(f"The feed has no consumer {name!r}.{hint}")
    return name


def matching_tables(feed: "Feed", patterns: str | Iterable[str], commit: Commit) -> list[str]:
    typed: list[str] = as_list(patterns)
    if not typed:
        raise ConfigurationError("tables is empty. Name the tables, or write '*' for all of the feed's.")
    return sorted({table for pattern in typed for table in feed.tables(pattern, at=commit)})


def register(feed: "Feed", typed: str, tables: str | Iterable[str]) -> tuple[str, list[str], Commit]:
    """The consumer's name, the tables that it asks for, and a commit as of which pruning waits for it."""
    head, patterns = feed.head(), tuple(as_list(tables))
    name, wanted = consumer_name(typed, head), matching_tables(feed, patterns, head)

    def registered(commit: Commit) -> Consumer:
        known = commit.consumers.get(name, Consumer(version=commit.number))
        if known.is_target:
            raise ConfigurationError(f"{name!r} is the name of a target of CdcApplyOperator. Choose another.")
        unread = {table: 0 for table in wanted if table in commit.tables}
        return replace(known, positions=unread | known.positions, patterns=patterns)

    if registered(head) != head.consumers.get(name):
        head = feed.log.append("add consumer", lambda draft: draft.consumers.update({name: registered(draft)}))
    return name, [table for table in wanted if table in head.tables], head


def record_positions(feed: "Feed", consumer: str, positions: Mapping[str, int]) -> None:
    """
    Note how far a reader that keeps its own positions, such as a target, has got with these tables.

    Position 0 makes pruning wait for a table that the reader has not started.
    """

    def merged(commit: Commit) -> Consumer:
        known = commit.consumers.get(consumer, Consumer(is_target=True))
        if not known.is_target:
            raise ConfigurationError(f"The feed has a consumer {consumer!r} that is not a target. Drop or rename it.")
        return replace(known, positions=known.positions | _present(positions, commit))

    head = feed.head()
    if merged(head) != head.consumers.get(consumer):
        feed.log.append("record positions", lambda draft: draft.consumers.update({consumer: merged(draft)}))


def move(draft: Commit, name: str, positions: Mapping[str, int]) -> None:
    known = draft.consumers[name]
    moved = known.positions | _present(positions, draft)
    draft.consumers[name] = replace(known, positions=moved, version=draft.number)


def move_back(draft: Commit, name: str, positions: Mapping[str, int]) -> None:
    """No position moves forward, and work that is under way will not move one either."""
    if known := draft.consumers.get(name):
        move(draft, name, {table: min(now, positions.get(table, now)) for table, now in known.positions.items()})


def readers_of(table: str, commit: Commit) -> dict[str, int]:
    """The position of each consumer that reads the table."""
    exact = [TableName.parse(table)]
    return {
        name: consumer.positions.get(table, 0)
        for name, consumer in commit.consumers.items()
        if table in consumer.positions or any(NamePattern(pattern).select(exact) for pattern in consumer.patterns)
    }


@contextmanager
def consume(feed: "Feed", typed: str, tables: str | Iterable[str]) -> Iterator[list[Batch]]:
    name, wanted, head = register(feed, typed, tables)
    began = head.consumers[name]
    batches = [batch for table in wanted for batch in feed.batches(table, after=began.positions[table], at=head)]
    batches.sort(key=lambda batch: batch.commit)
    ends = {batch.table: batch.commit for batch in batches}
    starts = {table: began.positions[table] for table in ends}
    overlapped = False

    def finish(draft: Commit) -> None:
        nonlocal overlapped
        overlapped = draft.consumers.get(name, Consumer()).version != began.version
        if overlapped:
            move_back(draft, name, starts)
        else:
            move(draft, name, ends)

    if not batches:
        yield batches
        return
    try:
        yield batches
    except BaseException:
        # Even a block that fails may have written over the newer rows of an overlapping run.
        feed.log.append("abandon", lambda draft: move_back(draft, name, starts))
        raise
    feed.log.append("consume", finish)
    if overlapped:
        raise ConflictError(
            f"Consumer {name!r} was used by another run, rewound or dropped while this run was reading. Older rows "
            "may have overwritten newer ones, so these batches will come again. Retry. Set max_active_runs=1, and "
            "give tasks that run side by side a consumer name each."
        )


def _present(positions: Mapping[str, int], commit: Commit) -> dict[str, int]:
    return {table: position for table, position in positions.items() if table in commit.tables}
