"""Changes that an operator of a feed makes by hand. Each is one commit, and gives the tables that it touched."""

from collections.abc import Iterable
from datetime import datetime

from msgspec.structs import replace

from airflow_provider_cdc.exceptions import ConfigurationError
from airflow_provider_cdc.feed.commit import Commit
from airflow_provider_cdc.feed.consumers import known_consumer, matching_tables, move_back
from airflow_provider_cdc.feed.feed import Feed
from airflow_provider_cdc.feed.sweep import sweep_claims, sweep_forgotten
from airflow_provider_cdc.lsn import Lsn


def reload(feed: Feed, tables: str | Iterable[str], reason: str = "a reload was asked for") -> list[str]:
    """Make the next extract take a snapshot. An extract that is under way can no longer commit these tables."""
    names = matching_tables(feed, tables, feed.head())

    def change(draft: Commit) -> None:
        for table in matching_tables(feed, names, draft):
            draft.tables[table] = replace(
                draft.tables[table], reload=reason, version=draft.number, writer=draft.attempt
            )

    feed.log.append("reload", change)
    return names


def forget(feed: Feed, tables: str | Iterable[str]) -> list[str]:
    """Take tables and their files out of the feed, whether or not the consumers have read them."""
    names = matching_tables(feed, tables, feed.head())

    def change(draft: Commit) -> None:
        for table in names:
            draft.tables.pop(table, None)
            draft.bases.pop(table, None)
        for name, consumer in draft.consumers.items():
            left = {table: position for table, position in consumer.positions.items() if table not in names}
            draft.consumers[name] = replace(consumer, positions=left)

    feed.log.append("forget", change)
    sweep_forgotten(feed)
    return names


def rewind(feed: Feed, consumer: str, tables: str | Iterable[str] = "*", to: Lsn | datetime | None = None) -> list[str]:
    """Deliver again from the batch that holds LSN ``to``, the first one written since time ``to``, or the start."""
    head = feed.head()
    name = known_consumer(consumer, head)
    if head.consumers[name].is_target:
        raise ConfigurationError(
            f"{name!r} is a target, which keeps its position beside its data. To fill it again, reload the table."
        )
    positions = {table: _position_before(feed, table, to, head) for table in matching_tables(feed, tables, head)}
    feed.log.append("rewind", lambda draft: move_back(draft, name, positions))
    return [table for table, position in positions.items() if position < head.consumers[name].positions.get(table, 0)]


def drop_consumer(feed: Feed, consumer: str) -> list[str]:
    """Pruning stops waiting for it, and its open claim goes."""
    head = feed.head()
    name = known_consumer(consumer, head)
    feed.log.append("drop consumer", lambda draft: draft.consumers.pop(name, None))
    sweep_claims(feed)
    return sorted(head.consumers[name].positions)


def _position_before(feed: Feed, table: str, to: Lsn | datetime | None, head: Commit) -> int:
    position = 0
    for batch in feed.batches(table, at=head):
        # A base was written later than the commit that it stands for.
        if to is None or (batch.to_lsn >= to if isinstance(to, Lsn) else feed.log.read(batch.commit).time >= to):
            break
        position = batch.commit
    return position
