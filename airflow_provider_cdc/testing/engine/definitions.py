"""Reads the column and constraint definitions of CREATE TABLE and ALTER TABLE."""

from dataclasses import replace
from typing import Any

from airflow_provider_cdc.testing.engine import types as t
from airflow_provider_cdc.testing.engine.lexer import Token, Tokens, unsupported
from airflow_provider_cdc.testing.engine.storage import Database, Index, TableColumn

_CONSTRAINTS = ("CONSTRAINT", "PRIMARY KEY", "UNIQUE", "FOREIGN KEY", "REFERENCES", "DEFAULT", "CHECK")
_ENDS_EXPRESSION = (",", "NOT NULL", "PERSISTED", "FOR", "WITH", "COLLATE", *_CONSTRAINTS)


def read_index_keys(tokens: Tokens) -> tuple[list[str], frozenset[int]]:
    """The column names, and the positions of those that descend."""
    keys = tokens.enclosed(lambda: (tokens.identifier(), tokens.accept("ASC", "DESC")))
    return [name for name, _ in keys], frozenset(n for n, (_, order) in enumerate(keys) if order == "DESC")


def skip_storage_options(tokens: Tokens) -> None:
    if tokens.at("WITH (") and tokens.accept("WITH"):
        tokens.group()
    if tokens.accept("ON"):
        tokens.identifier()


def _number(tokens: Tokens) -> int:
    return int("".join(token.text for token in tokens.until(",")))


class Definitions:
    def __init__(self, database: Database, table: str, last_column_id: int) -> None:
        self.database, self.table, self.last_column_id = database, table, last_column_id
        self.columns: list[TableColumn] = []
        self.filled: set[int] = set()  # columns added WITH VALUES
        self.indexes: list[tuple[Index, list[str]]] = []
        self.foreign_keys: list[tuple[str, list[str]]] = []
        self.defaults: list[tuple[str, str, list[Token]]] = []

    def read(self, tokens: Tokens) -> None:
        if tokens.at(*_CONSTRAINTS):
            self._constraint(tokens, "")
            return
        self.last_column_id += 1
        name = tokens.identifier()
        if tokens.accept("AS"):
            column = TableColumn(self.last_column_id, name, t.INT, computed=tokens.until(*_ENDS_EXPRESSION))
        else:
            written = tokens.peek(2 if tokens.peek(1).key == "." else 0).value.lower()
            type_ = t.read_type(tokens, self.database.collation, self.database.aliases)
            alias = written if written in ("sysname", *self.database.aliases) else ""
            required = alias == "sysname" or type_.name == "timestamp"
            column = TableColumn(self.last_column_id, name, type_, not required, alias)
        while tokens and not tokens.at(",", ")"):
            column = replace(column, **self._attribute(tokens, column))
        self.columns.append(column)

    def _attribute(self, tokens: Tokens, column: TableColumn) -> dict[str, Any]:
        if tokens.at(*_CONSTRAINTS):
            return self._constraint(tokens, column.name)
        if tokens.accept("MASKED WITH"):
            tokens.enclosed(lambda: tokens.until(","))
            return {"masked": True}
        word = tokens.accept(
            "NULL", "NOT NULL", "COLLATE", "IDENTITY", "WITH VALUES", "PERSISTED", "SPARSE", "ROWGUIDCOL"
        )
        if not word:
            raise unsupported(f"'{tokens.peek().text}' in a column definition")
        if word == "COLLATE":
            name = tokens.identifier()
            collation = self.database.collation if name.upper() == "DATABASE_DEFAULT" else name
            return {"type": replace(column.type, collation=collation)}
        if word == "IDENTITY":
            identity = tuple(tokens.enclosed(lambda: _number(tokens))) if tokens.at("(") else (1, 1)
            return {"identity": identity, "nullable": False}
        if word == "WITH VALUES":
            self.filled.add(column.id)
        return {"nullable": word == "NULL"} if "NULL" in word else {}

    def _constraint(self, tokens: Tokens, column: str) -> dict[str, Any]:
        name = tokens.identifier() if tokens.accept("CONSTRAINT") else ""
        kind = tokens.expect(*_CONSTRAINTS)
        prefix = {"PRIMARY KEY": "PK", "UNIQUE": "UQ", "DEFAULT": "DF"}.get(kind, "FK")
        name = name or f"{prefix}__{self.table[:8]}__{self.database.new_object_id():016X}"
        if kind == "CHECK":
            raise unsupported("CHECK constraints")
        if kind == "DEFAULT":
            default = [tokens.next()] if tokens.at("NULL") else tokens.until("NULL", *_ENDS_EXPRESSION)
            if tokens.accept("FOR"):
                self.defaults.append((tokens.identifier(), name, default))
            return {"default": default, "default_name": name}
        if prefix == "FK":
            self._foreign_key(tokens, name, kind)
            return {}
        clustered = (tokens.accept("CLUSTERED", "NONCLUSTERED") or prefix) in ("CLUSTERED", "PK")
        names, descending = read_index_keys(tokens) if tokens.at("(") else ([column], frozenset[int]())
        skip_storage_options(tokens)
        self.indexes.append((Index(int(clustered), name, (), True, prefix, descending), names))
        return {}

    def _foreign_key(self, tokens: Tokens, name: str, kind: str) -> None:
        if kind == "FOREIGN KEY":
            tokens.until("REFERENCES")
            tokens.expect("REFERENCES")
        self.foreign_keys.append((name, tokens.name()))
        if tokens.at("("):
            tokens.group()
        while tokens.accept("ON DELETE", "ON UPDATE"):
            if not tokens.accept("NO ACTION"):
                raise unsupported("cascading foreign keys")

    def with_key_required(self) -> list[TableColumn]:
        """The columns, of which those in the primary key are NOT NULL."""
        fold = self.database.fold
        keys = {fold(name) for index, names in self.indexes if index.constraint == "PK" for name in names}
        return [replace(column, nullable=False) if fold(column.name) in keys else column for column in self.columns]
