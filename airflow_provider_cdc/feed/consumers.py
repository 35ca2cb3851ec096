"""Consumers: named readers whose positions the feed keeps, so that pruning waits for them."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from msgspec.structs import replace

from airflow_provider_cdc.feed.commit import Commit, Consumer

if TYPE_CHECKING:
    from airflow_provider_cdc.feed.feed import Feed


def record_positions(feed: "Feed", consumer: str, positions: Mapping[str, int]) -> None:
    """
    Note how far a reader that keeps its own positions, such as a target, has got with these tables.

    Position 0 makes pruning wait for a table that the reader has not started.
    """

    def merged(commit: Commit) -> Consumer:
        known = commit.consumers.get(consumer, Consumer())
        present = {table: position for table, position in positions.items() if table in commit.tables}
        return replace(known, positions=known.positions | present)

    def change(draft: Commit) -> None:
        draft.consumers[consumer] = merged(draft)

    head = feed.head()
    if merged(head) != head.consumers.get(consumer):
        feed.log.append("record positions", change)
