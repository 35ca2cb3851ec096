"""A table as one of its capture instances records it: which columns to read, and which identify a row."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from airflow_provider_cdc.arguments import as_list
from airflow_provider_cdc.columns import ARROW_TYPES, Column, Layout
from airflow_provider_cdc.exceptions import CdcNotEnabledError, ConfigurationError, UnsupportedError
from airflow_provider_cdc.rows import ALL_CHANGES_FIELDS
from airflow_provider_cdc.sqlserver import catalog
from airflow_provider_cdc.sqlserver.catalog import Bounds, CaptureInstance, CatalogColumn, SourceTable, UniqueIndex
from airflow_provider_cdc.sqlserver.client import Client
from airflow_provider_cdc.sqlserver.selection import UnderPatterns
from airflow_provider_cdc.tables import NamePattern, Table, find_columns


@dataclass(frozen=True)
class CapturedTable:
    table: SourceTable
    instance: CaptureInstance
    layout: Layout
    index: UniqueIndex | None  # the one on the layout's key
    stored_as: dict[str, str]  # each column's name in the change table
    ordinals: dict[str, int]  # each column's place in the update mask
    uncaptured: list[str]  # wanted, but not in the change table
    computed: list[str]  # left out, since change rows hold NULL for them
    masked: list[str]  # a scan gives their masks to a login without UNMASK
    altering: list[str]  # retyped in the source, and not yet in the change table


class Definitions:
    """The columns and keys of many tables, read in two statements."""

    def __init__(self, client: Client, bounds: Bounds, tables: Collection[SourceTable]) -> None:
        self.bounds = bounds
        self._tables = tables
        ids = {table.object_id for table in tables}
        change_tables = {i.object_id for i in bounds.instances.values() if i.source_object_id in ids}
        self.columns = catalog.columns(client, ids | change_tables, cdc=bool(change_tables))
        self.indexes = catalog.unique_indexes(client, ids)

    def instance(self, table: SourceTable, options: Table) -> CaptureInstance:
        """The one that was asked for. Else the one with most of the wanted columns, and of equals the newer."""
        instances = self.bounds.instances_of(table.object_id)
        if not instances:
            raise CdcNotEnabledError(f"CDC is not enabled for {table.name}. Run CdcEnableOperator for it first.")
        if options.capture_instance:
            for instance in instances:
                if instance.name.lower() == options.capture_instance.strip().lower():
                    return instance
            names = " and ".join(instance.name for instance in instances)
            raise CdcNotEnabledError(
                f"{table.name} has no capture instance {options.capture_instance!r}, only {names}."
            )
        wanted = {column.column.column_id for column in self.wanted(table, options)}
        return max(reversed(instances), key=lambda instance: len(wanted & self.captures(instance).keys()))

    def captured(
        self, table: SourceTable, options: Table, instance: CaptureInstance | None = None, *, exact_times: bool = True
    ) -> CapturedTable:
        instance = instance or self.instance(table, options)
        if not any(column.column.name == "__$command_id" for column in self.columns[instance.object_id]):
            raise UnsupportedError(
                f"The login cannot see column __$command_id of {instance.change_table}, which gives the order of "
                "changes. Ask a DBA to GRANT SELECT ON SCHEMA::[cdc], or if the column is missing, "
                "to run sys.sp_cdc_vupgrade."
            )
        captures = self.captures(instance)
        index = self._key_index(table, options, instance)
        key = index.columns if index else []
        wanted = self.wanted(table, options, key)
        stored = [column.column for column in wanted if not column.is_computed]
        read = {column: captures[column.column_id] for column in stored if column.column_id in captures}
        layout = Layout(tuple(read), tuple(key), exact_times)
        _check(table, layout)
        return CapturedTable(
            table,
            instance,
            layout,
            index,
            stored_as={column.name: twin.column.name for column, twin in read.items()},
            ordinals={column.name: twin.ordinal or 0 for column, twin in read.items()},
            uncaptured=[column.name for column in stored if column not in read],
            computed=[column.column.name for column in wanted if column.is_computed],
            masked=[column.column.name for column in wanted if column.is_masked and column.column in read],
            altering=[column.name for column, twin in read.items() if not _same_form(column, twin.column)],
        )

    def captures(self, instance: CaptureInstance) -> dict[int, CatalogColumn]:
        """The change table's columns, by the id of the source column that each captures."""
        return {c.source_column_id: c for c in self.columns[instance.object_id] if c.source_column_id is not None}

    def wanted(self, table: SourceTable, options: Table, key: Sequence[str] = ()) -> list[CatalogColumn]:
        own = {column.column.name: column for column in self.columns[table.object_id]}
        entries = [options, *(options.patterns if isinstance(options, UnderPatterns) else ())]
        excluded = {name for entry in entries for name in self._excluded(table, entry, own)}
        if clash := [name for name in key if name in excluded]:
            raise ConfigurationError(f"{', '.join(clash)} is in the key of {table.name}, so it cannot be excluded.")
        chosen = own if options.columns is None else {*find_columns(options.columns, own, table.name), *key}
        return [column for name, column in own.items() if name in chosen and name not in excluded]

    def _excluded(self, table: SourceTable, options: Table, own: Collection[str]) -> set[str]:
        typed, pattern = as_list(options.exclude_columns), NamePattern(options.name)
        if not (typed and pattern.wild):
            return set(find_columns(typed, own, table.name))
        # Under a pattern each name must be a column of some table, though not of each.
        matched = [t for t in self._tables if pattern.select([t.name])]
        spellings = {column.column.name.lower() for t in matched for column in self.columns[t.object_id]}
        excluded = find_columns(typed, spellings, f"the tables of {options.name!r}")
        return {name for name in own if name.lower() in excluded}

    def _key_index(self, table: SourceTable, options: Table, instance: CaptureInstance) -> UniqueIndex | None:
        captures = self.captures(instance)
        own = {column.column.name: column for column in self.columns[table.object_id]}
        sound = {n for n, c in own.items() if not (c.is_nullable or c.is_computed) and c.column.column_id in captures}
        usable = [index for index in self.indexes[table.object_id] if set(index.columns) <= sound]
        if options.key is None:
            usual = [index for index in usable if index.is_primary_key or index.name == instance.index_name]
            return min(usual, key=lambda index: index.name != instance.index_name, default=None)
        return self.index_on(table, options.key, usable)

    def index_on(self, table: SourceTable, typed: Sequence[str] | str, usable: Sequence[UniqueIndex]) -> UniqueIndex:
        key = find_columns(typed, [column.column.name for column in self.columns[table.object_id]], table.name)
        for index in usable:
            if set(index.columns) == set(key):
                return index
        raise ConfigurationError(
            f"key={key} cannot identify the rows of {table.name}: no unique index has exactly these columns, all NOT "
            "NULL and captured. If two rows shared the key, one would be lost. Create such an index, or use mode='all'."
        )


def _same_form(source: Column, captured: Column) -> bool:
    return [field.type for field in source.fields()] == [field.type for field in captured.fields()]


def _check(table: SourceTable, layout: Layout) -> None:
    if not layout.columns:
        raise ConfigurationError(f"No captured column of {table.name} is left to read.")
    for column in layout.columns:
        if column.type not in (*ARROW_TYPES, "decimal", "numeric"):
            raise UnsupportedError(
                f"Column {column.name} of {table.name} has type {column.type}, which cannot be read. "
                "Leave it out with Table(exclude_columns=)."
            )
    own = {column.name.lower(): column.name for column in layout.columns}
    added = [field.name for column in layout.columns for field in layout.fields(column)[1:]]
    for name in (*added, *(field.name for field in ALL_CHANGES_FIELDS)):
        if name.lower() in own:
            raise UnsupportedError(
                f"Column {own[name.lower()]} of {table.name} has the name of a column that is added to every row. "
                "Leave it out with Table(exclude_columns=), or rename it."
            )
