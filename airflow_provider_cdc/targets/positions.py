"""How far each table has got. A schema keeps its own positions, so they are dumped, restored and dropped with it."""

import uuid
from collections.abc import Collection
from dataclasses import astuple, dataclass, field, fields

from airflow_provider_cdc.columns import Column
from airflow_provider_cdc.exceptions import ConflictError, DuplicateKeyError, TargetError
from airflow_provider_cdc.tables import TableName
from airflow_provider_cdc.targets.base import Target
from airflow_provider_cdc.targets.names import Catalog

POSITIONS = "_cdc_positions"
_NAMES_AT_ONCE = 1000


@dataclass(frozen=True)
class Position:
    feed_id: str
    feed_table: str
    feed_commit: int
    commit_attempt: str  # tells the commit from one of the same number in a restored feed
    layout_id: str
    had_rows: int = 1  # tells a table that was emptied by hand from one whose source is empty
    apply_id: str = field(default_factory=lambda: uuid.uuid4().hex)


_NAMES = [each.name for each in fields(Position)]
_COLUMNS = [Column("table_name", "nvarchar", length=128)] + [
    Column(each.name, "bigint") if each.type is int else Column(each.name, "nvarchar", length=600)
    for each in fields(Position)
]


def _home(table: TableName) -> TableName:
    return TableName(table.schema, POSITIONS)


def read_positions(
    target: Target, catalog: Catalog, tables: Collection[TableName], *, hold: bool = False
) -> dict[TableName, Position]:
    found = {}
    for home in {_home(table) for table in tables if _home(table) in catalog}:
        wanted = {table.name.lower(): table for table in tables if table.schema == home.schema}
        for start in range(0, len(wanted), _NAMES_AT_ONCE):
            names = list(wanted)[start : start + _NAMES_AT_ONCE]
            marks = ", ".join(f"{target.mark}{number + 1}" for number in range(len(names)))
            for name, *row in target.execute(
                f"SELECT table_name, {', '.join(_NAMES)} FROM {target.by_key(home, hold=hold)} "
                f"WHERE table_name IN ({marks})",
                *names,
            ):
                found[wanted[name]] = Position(*row)
    return found


def make_room(target: Target, catalog: Catalog, tables: Collection[TableName]) -> None:
    """Create missing schemas and position tables. Each commits at once, since other feeds may share it."""
    for home in sorted({_home(table) for table in tables if _home(table) not in catalog}):
        try:
            with target.transaction():
                if home.schema not in catalog.schemas:
                    target.execute(f"CREATE SCHEMA {target.quote_schema(home.schema)}")
                target.create_table(home, _COLUMNS, ["table_name"])
        except TargetError:
            if home not in Catalog(target):
                raise
            raise _overtaken(home) from None


def move(target: Target, table: TableName, old: Position | None, new: Position) -> None:
    """Compare and set. The row stays locked until the transaction ends, so no other apply writes the table."""
    home, mark, values = target.qualified(_home(table)), target.mark, (table.name.lower(), *astuple(new))
    if old is None:
        marks = ", ".join(f"{mark}{number + 1}" for number in range(len(values)))
        try:
            target.execute(f"INSERT INTO {home} (table_name, {', '.join(_NAMES)}) VALUES ({marks})", *values)
        except DuplicateKeyError:
            raise _overtaken(table) from None
        return
    assignments = ", ".join(f"{name} = {mark}{number + 2}" for number, name in enumerate(_NAMES))
    target.execute(
        f"UPDATE {home} SET {assignments} WHERE table_name = {mark}1 AND apply_id = {mark}{len(values) + 1}",
        *values,
        old.apply_id,
    )
    if target.execute(f"SELECT apply_id FROM {home} WHERE table_name = {mark}1", values[0]) != [(new.apply_id,)]:
        raise _overtaken(table)


def how_to_restart(target: Target, table: TableName) -> str:
    name = table.name.lower().replace("'", "''")
    return (
        "To load the table again from this feed, run in the target: "
        f"DELETE FROM {target.qualified(_home(table))} WHERE table_name = '{name}';"
    )


def _overtaken(table: TableName) -> ConflictError:
    return ConflictError(f"Another apply wrote {table} first. Retry.")
