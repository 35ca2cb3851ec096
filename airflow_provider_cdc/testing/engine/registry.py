"""Where statements, system procedures, functions and views are registered."""

import copy
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeVar

from airflow_provider_cdc.testing.contract import Column, Event, SqlError, SqlType
from airflow_provider_cdc.testing.engine import types as t
from airflow_provider_cdc.testing.engine import values
from airflow_provider_cdc.testing.engine.casts import Expr
from airflow_provider_cdc.testing.engine.expressions import Source
from airflow_provider_cdc.testing.engine.lexer import Token, Tokens
from airflow_provider_cdc.testing.engine.storage import VERSIONS, Database, SchemaObject, Table, TableColumn

if TYPE_CHECKING:
    from airflow_provider_cdc.testing.engine.queries import Compiler
    from airflow_provider_cdc.testing.engine.session import Session

F = TypeVar("F", bound=Callable[..., Any])
Rows = Iterable[Sequence[Any]]
Handler = Callable[["Session", Tokens], Iterator[Event] | None]


def columns_of(text: str) -> list[Column]:
    """From ``"name sysname, id int"``."""
    tokens = Tokens(text)
    return tokens.separated(lambda: Column(tokens.next().value, t.read_type(tokens)))


def table_columns(text: str) -> list[TableColumn]:
    return [TableColumn(n, column.name, column.type) for n, column in enumerate(columns_of(text), 1)]


def arrow_rows(columns: Sequence[Column | TableColumn], rows: Rows, names: Sequence[str]) -> Any:
    types = [column.type for column in columns]
    loose = [n for n, type_ in enumerate(types) if type_.name in {*t.TEMPORAL, "bit", "uniqueidentifier"}]
    exact = [list(row) for row in rows]
    for row in exact:
        for n in loose:
            row[n] = values.from_python(row[n], types[n])
    return values.to_arrow(types, exact, names)


@dataclass(frozen=True)
class Declaration:
    name: str  # in lower case, with its @
    type: SqlType
    default: list[Token]
    output: bool


def declarations(tokens: Tokens, database: Database | None = None) -> list[Declaration]:
    def read() -> Declaration:
        if tokens.peek().kind != "variable":
            raise tokens.error()
        name = tokens.next().text.lower()
        tokens.accept("AS")
        type_ = t.read_type(tokens, database.collation, database.aliases) if database else t.read_type(tokens)
        default = tokens.until(",", "OUTPUT", "OUT") if tokens.accept("=") else []
        return Declaration(name, type_, default, bool(tokens.accept("OUTPUT", "OUT")))

    return tokens.separated(read) if tokens else []


@dataclass(frozen=True)
class Procedure:
    parameters: list[Declaration]
    run: Callable[..., int | None]


@dataclass(frozen=True)
class Function:
    parameters: list[SqlType]
    returns: SqlType
    run: Callable[..., Any]
    since: int


@dataclass(eq=False, kw_only=True)
class View(SchemaObject):
    """Rows that Python computes whenever a statement names them."""

    rows: Callable[..., Rows]
    permission: str = ""
    stable: bool = False

    def source(self, compiler: "Compiler", database: Database, arguments: list[Expr]) -> tuple[str, Source]:
        session, server = compiler.session, compiler.session.server
        if self.permission == "SELECT":
            session.access.demand("SELECT", database, self)
        elif self.permission and not session.access.holds(self.permission, database):
            raise SqlError(297, "The user does not have permission to perform this action.")
        key = (self.id, database.id, session.login.name)
        stamp, rows, arrow, version = server.view_cache.get(key, (None, None, None, 0))
        if not (self.stable and stamp == server.catalog_version):
            fresh = list(self.rows(session, database, *map(compiler.evaluate, arguments)))
            if fresh != rows:
                arrow, version = arrow_rows(self.columns, fresh, [c.field for c in self.columns]), next(VERSIONS)
            server.view_cache[key] = server.catalog_version, fresh, arrow, version
        return self.scan(compiler, arrow, version)


@dataclass(frozen=True)
class Ddl:
    """A change that is about to be made to a table."""

    action: str  # such as DROP TABLE, ALTER COLUMN or RENAME COLUMN
    table: Table
    text: str
    column: TableColumn | None = None
    index: str = ""


@dataclass
class Registry:
    statements: dict[str, Handler] = field(default_factory=dict)
    procedures: dict[str, Procedure] = field(default_factory=dict)
    functions: dict[str, Function] = field(default_factory=dict)
    views: dict[str, View] = field(default_factory=dict)
    ddl_triggers: list[Callable[["Session", Database, Ddl], None]] = field(default_factory=list)

    def copy(self) -> "Registry":
        return Registry(**{name: copy.copy(entries) for name, entries in vars(self).items()})

    def statement(self, *openings: str) -> Callable[[F], F]:
        """``handler(session, tokens)`` gets the tokens after the longest opening that matches."""

        def register(handler: F) -> F:
            self.statements.update(dict.fromkeys(openings, handler))
            return handler

        return register

    def procedure(self, name: str, parameters: str = "") -> Callable[[F], F]:
        """``run(session, **arguments)`` may return a code. It sets an OUTPUT parameter in ``session.outputs``."""

        def register(run: F) -> F:
            self.procedures[name.lower()] = Procedure(declarations(Tokens(parameters)), run)
            return run

        return register

    def function(self, name: str, parameters: Sequence[str], returns: str, since: int = 0) -> Callable[[F], F]:
        """A scalar function ``run(session, *arguments)``, on servers of version ``since`` and later."""

        def register(run: F) -> F:
            self.functions[name.upper()] = Function(list(map(t.sql_type, parameters)), t.sql_type(returns), run, since)
            return run

        return register

    def view(self, name: str, columns: str, permission: str = "", stable: bool = False) -> Callable[[F], F]:
        """``rows(session, database, *arguments)``; with arguments it is a table-valued function.

        ``permission`` is SELECT (error 229) or one such as VIEW SERVER STATE (error 297). A ``stable`` view is
        recomputed only after DDL or a procedure.
        """

        def register(rows: F) -> F:
            schema, short = name.split(".")[-2:]
            id_ = -(zlib.crc32(name.encode()) >> 1)
            self.views[name.lower()] = View(
                schema=schema,
                name=short,
                id=id_,
                kind="V",
                shipped=True,
                columns=table_columns(columns),
                rows=rows,
                permission=permission,
                stable=stable,
            )
            return rows

        return register


SYSTEM = Registry()
