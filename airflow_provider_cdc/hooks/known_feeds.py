"""Airflow's memory of which feeds exist, so that one that has vanished is not taken for a first run."""

import hashlib
import json

from airflow.providers.common.compat.sdk import Variable

from airflow_provider_cdc.exceptions import FeedError
from airflow_provider_cdc.feed import Feed
from airflow_provider_cdc.feed.commit import Commit


class KnownFeed:
    """
    Two Variables hold the feed's id and place. One is found by the place, and notices an emptied folder or another
    worker's disk. The other is found by ``writer``, and notices a changed path. Positions never depend on them.
    """

    def __init__(self, feed: Feed, writer: object) -> None:
        self._feed = feed
        self._by_place, self._by_writer = (
            f"cdc_feed_{hashlib.sha256(repr(what).encode()).hexdigest()[:16]}" for what in (str(feed), writer)
        )
        self._known = {name: json.loads(Variable.get(name, "null")) for name in (self._by_place, self._by_writer)}

    def check(self) -> None:
        head = self._feed.log.head()
        here = self._known[self._by_place]
        if head and here and here["feed_id"] != head.feed_id:
            raise self._error(f"{self._feed} holds another feed than on the last run")
        if not head and (known := here or self._known[self._by_writer]):
            raise self._error(f"There is no feed at {self._feed}, but an earlier run wrote one to {known['path']}")

    def remember(self, head: Commit) -> None:
        value = {"feed_id": head.feed_id, "path": str(self._feed)}
        for name, known in self._known.items():
            if known != value:
                Variable.set(
                    name, json.dumps(value), description="A CDC feed exists here. See its error if it is gone."
                )

    def _error(self, what: str) -> FeedError:
        names = " and ".join(name for name, known in self._known.items() if known)
        return FeedError(
            f"{what}. Every worker must see the same folder: use shared or object storage, and bring the feed back. "
            f"To start a new feed instead, delete the Airflow Variables {names}, or set on_gap='snapshot'."
        )
