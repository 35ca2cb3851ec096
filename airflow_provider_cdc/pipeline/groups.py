"""Spread tables over several feeds. A table that is in a feed stays there, whatever becomes of the others."""

import re
import zlib
from collections import defaultdict
from collections.abc import Mapping, Sequence

from airflow_provider_cdc.exceptions import CdcNotEnabledError, ConfigurationError
from airflow_provider_cdc.feed import Feed
from airflow_provider_cdc.feed.commit import Commit
from airflow_provider_cdc.sqlserver import catalog
from airflow_provider_cdc.sqlserver.client import Client
from airflow_provider_cdc.sqlserver.selection import select
from airflow_provider_cdc.tables import Table, TableName


def group_folders(root: Feed) -> list[str]:
    """The groups that have a folder under ``root``."""
    names = root.storage.names("")
    if "commits" in names:
        raise ConfigurationError(f"{root} is already one feed. Leave groups out, or give the groups a new folder.")
    return [name for name in names if re.fullmatch(r"group-\d+", name)]


def assign(
    client: Client, tables: Sequence[Table], excluded: Sequence[Table], heads: Mapping[str, Commit], count: int
) -> dict[str, list[str]]:
    """Each group's tables, by their names in its feed. ``heads`` has the newest commit of each group that has one."""
    database, known = catalog.database(client), catalog.tables(client)
    by_id = {table.object_id: table.name for table in known.values()}
    by_name: dict[TableName, tuple[str, str]] = {}
    by_identity: dict[TableName, tuple[str, str]] = {}
    for group, head in heads.items():
        for name, state in head.tables.items():
            by_name |= dict.fromkeys(map(TableName.parse, (name, state.origin.table)), (group, name))
            if state.origin.object_id in by_id and state.origin.recovery_fork == database.recovery_fork:
                by_identity[by_id[state.origin.object_id]] = group, name
    homes = by_identity | by_name
    selection = select(tables, excluded, {*known, *homes}, database.name)
    # A name that matches nothing gets a group too, whose extract says what is wrong after it has served the rest.
    new = list(selection.failures)
    for table in selection.tables.keys() - homes.keys():
        if known[table].is_tracked_by_cdc or not selection.is_by_pattern(table):
            new.append(str(table))
    placed = {homes[table] for table in selection.tables if table in homes}
    groups = defaultdict(list)
    for group, name in sorted(placed | {(_first_group(name, count), name) for name in new}):
        groups[group].append(name)
    if not groups:
        raise CdcNotEnabledError("tables matches no table that CDC is enabled for. Enable them, or set enable=True.")
    return dict(groups)


def _first_group(name: str, count: int) -> str:
    # Not by size or place in the list, so that two runs at once choose the same group.
    return f"group-{zlib.crc32(name.lower().encode()) % count:03d}"
