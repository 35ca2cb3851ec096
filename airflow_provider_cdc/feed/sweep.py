"""
Remove the files that no commit names and none can come to name.

Files are listed before the newest commit is read, so that commit is at least as new as the plan behind each file.
"""

import re
from typing import TYPE_CHECKING

from airflow_provider_cdc.feed.commit import Commit

if TYPE_CHECKING:
    from airflow_provider_cdc.feed.feed import Feed

CLAIMS = "claims"
_DATA = "data"


def base_prefix(table: str, planned_on: Commit) -> str:
    """A new base can be committed only while the table's base is the one that it was planned on."""
    base = planned_on.bases.get(table)
    return f"{planned_on.tables[table].folder}/base-{base.commit if base else 0}"


def sweep_claims(feed: "Feed") -> None:
    """A claim's folder is named after the version of the consumer that it can be committed onto."""
    folders = [f"{CLAIMS}/{name}" for name in feed.storage.names(CLAIMS) if re.fullmatch(r"\d+-\w+", name)]
    consumers = feed.head().consumers.values()
    kept = tuple(
        [f"{CLAIMS}/{consumer.version}-" for consumer in consumers]
        + [consumer.claim.folder for consumer in consumers if consumer.claim]
    )
    feed.storage.remove(folder for folder in folders if not folder.startswith(kept))


def sweep_forgotten(feed: "Feed") -> None:
    """A table is committed before its folder gets a file, and a folder is never used again."""
    folders = {f"{_DATA}/{name}" for name in feed.storage.names(_DATA)}
    feed.storage.remove(folders - {state.folder for state in feed.head().tables.values()})


def sweep_table(feed: "Feed", table: str, folder: str) -> int:
    """Gives the number of files removed."""
    paths = {f"{folder}/{name}" for name in feed.storage.names(folder)}
    head = feed.head()
    state = head.tables.get(table)
    if not state or state.folder != folder:
        return 0
    paths -= {file.path for batch in feed.batches(table, at=head) for file in batch.entry.files}
    paths -= {file.path for file in (state.snapshot.files if state.snapshot else ())}
    folded = _folded_files_of_last_writer(feed, table, head)

    def is_dead(path: str) -> bool:
        planned = re.fullmatch(r"(\d+|base)-(\w+)-\w+\.parquet", path.removeprefix(f"{folder}/"))
        if not planned:
            return False
        if planned[1] == "base":
            return not path.startswith(f"{base_prefix(table, head)}-")
        return path in folded or (int(planned[1]) != state.version and planned[2] != state.writer)

    dead = sorted(filter(is_dead, paths))
    feed.storage.remove(dead)
    return len(dead)


def _folded_files_of_last_writer(feed: "Feed", table: str, head: Commit) -> set[str]:
    """That run may still commit more files, but not one that it has committed before."""
    paths: set[str] = set()
    number = head.bases[table].through if table in head.bases else 0
    while number and (commit := feed.log.read(number)).tables[table].writer == head.tables[table].writer:
        paths |= {file.path for file in commit.batches[table].files}
        number = commit.batches[table].previous
    return paths
