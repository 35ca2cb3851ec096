"""Names in a target. Letter case never tells two of them apart, so that one feed fits every target alike."""

from collections import defaultdict
from collections.abc import Collection, Iterable

from airflow_provider_cdc.exceptions import ConfigurationError
from airflow_provider_cdc.tables import NamePattern, TableName
from airflow_provider_cdc.targets.base import Target


def target_name(table: str, override: str | None, target_schema: str | None) -> TableName:
    """Where a table of the feed goes. ``override`` is its ``Table(target=)``, which may leave out the schema."""
    source = TableName.parse(table)
    schema = TableName.parse(target_schema).name if target_schema else source.schema
    if not override:
        return TableName(schema, source.name)
    pattern = NamePattern(override)
    if pattern.wild or pattern.database:
        raise ConfigurationError(f"The target of {table} must be one table, as name or schema.name, not {override!r}.")
    return TableName.parse(override, schema)


def spelling(name: str, existing: Collection[str]) -> str:
    """The name as the target already has it, if it does."""
    return name if name in existing else next((known for known in existing if known.lower() == name.lower()), name)


def collisions(names: Iterable[tuple[str, str]]) -> list[list[str]]:
    """From pairs of a name in the feed and in the target: the groups that would share one."""
    groups = defaultdict(list)
    for own, in_target in names:
        groups[in_target.lower()].append(own)
    return [group for group in groups.values() if len(group) > 1]


class Catalog:
    """The schemas and tables that a target has at one moment."""

    def __init__(self, target: Target) -> None:
        self._fit = target.fit
        self.schemas: dict[str, set[str]] = {schema: set() for schema in target.schemas()}
        for table in target.tables():
            self.schemas.setdefault(table.schema, set()).add(table.name)

    def resolve(self, table: TableName) -> TableName:
        schema = spelling(self._fit(table.schema), self.schemas)
        return TableName(schema, spelling(self._fit(table.name), self.schemas.get(schema, ())))

    def __contains__(self, table: TableName) -> bool:
        return table.name in self.schemas.get(table.schema, ())
