"""EXEC, remote procedure calls and sp_executesql."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import TYPE_CHECKING

from airflow_provider_cdc.testing.contract import Event, Parameter, SqlError, SqlType
from airflow_provider_cdc.testing.engine import types as t
from airflow_provider_cdc.testing.engine.casts import NULL, Expr, cast, constant
from airflow_provider_cdc.testing.engine.lexer import Tokens
from airflow_provider_cdc.testing.engine.registry import SYSTEM, Declaration, declarations

if TYPE_CHECKING:
    from airflow_provider_cdc.testing.engine.session import Session


@dataclass(frozen=True)
class Argument:
    name: str
    value: Expr | None  # None for DEFAULT
    output: str = ""  # the caller's variable


def set_variable(session: "Session", name: str, value: Expr) -> None:
    if name.lower() not in session.variables:
        raise SqlError(137, f'Must declare the scalar variable "{name}".', 15)
    session.variables[name.lower()] = cast(value, session.variables[name.lower()].type)


@SYSTEM.statement("EXEC", "EXECUTE")
def _execute(session: "Session", tokens: Tokens) -> Iterator[Event] | None:
    if tokens.at("("):
        return _dynamic(session, session.database, [Argument("", session.evaluate(tokens.group()))])
    status = tokens.next().text if tokens.peek(1).key == "=" and tokens.peek().kind == "variable" else ""
    tokens.accept("=")
    name = tokens.name()
    arguments = tokens.separated(lambda: _argument(session, tokens)) if tokens else []
    if status:
        set_variable(session, status, constant(name[-1].lower() != "sp_executesql", t.BIT))
    return _invoke(session, name, arguments, status)


def _argument(session: "Session", tokens: Tokens) -> Argument:
    name = tokens.next().text.lower() if tokens.peek(1).key == "=" else ""
    tokens.accept("=")
    operand = [tokens.next(), tokens.next()] if tokens.at("-", "+") else [tokens.next()]
    output = operand[0].text if tokens.accept("OUTPUT", "OUT") else ""
    if tokens and not tokens.at(","):  # an argument cannot be an expression
        raise tokens.error()
    if operand[0].is_identifier:
        return Argument(name, constant(operand[0].value, t.TEXT))
    if operand[0].key in ("DEFAULT", "NULL"):
        return Argument(name, NULL if operand[0].key == "NULL" else None)
    return Argument(name, session.evaluate(operand), output)


def remote_call(session: "Session", procedure: str, parameters: Sequence[Parameter]) -> Iterator[Event] | None:
    def value(parameter: Parameter) -> Expr:
        if parameter.value is None:
            return NULL
        if isinstance(parameter.value, str):
            text = constant(parameter.value, t.TEXT)
            return text if parameter.type.name in t.STRINGS else cast(text, _widened(parameter.type))
        if isinstance(parameter.value, Decimal):
            return constant(parameter.value, SqlType("numeric", 0, 38, parameter.type.scale))
        return constant(parameter.value, parameter.type)

    arguments = [Argument(parameter.name.lower(), value(parameter)) for parameter in parameters]
    return _invoke(session, Tokens(procedure).name(), arguments, "")


def _widened(type_: SqlType) -> SqlType:
    return t.sql_type("datetime2") if type_.name in ("datetime", "smalldatetime") else type_


def _invoke(session: "Session", name: list[str], arguments: list[Argument], status: str) -> Iterator[Event] | None:
    catalog, schema, short = ["", "", *name][-3:]
    database = session.open_database(catalog).name
    if short.lower() == "sp_executesql":
        return _dynamic(session, database, arguments)
    known = session.server.registry.procedures
    paths = [f"{database}.{schema or 'dbo'}.{short}", f"{'sys' if schema in ('', 'dbo') else schema}.{short}"]
    procedure = next((known[path.lower()] for path in paths if path.lower() in known), None)
    if not procedure:
        raise SqlError(2812, f"Could not find stored procedure '{'.'.join(name)}'.")
    bound, outputs = _bind(session, short, procedure.parameters, arguments)
    caller, session.database, session.outputs = session.database, database, {}
    try:
        code = procedure.run(session, **{key[1:]: item.value for key, item in bound.items()})
    finally:
        session.database = caller
        session.server.catalog_changed()
    for key, variable in outputs.items():
        set_variable(session, variable, constant(session.outputs.get(key[1:], bound[key].value), bound[key].type))
    if status:
        set_variable(session, status, constant(code or 0, t.INT))
    return None


def _bind(
    session: "Session", procedure: str, parameters: list[Declaration], arguments: list[Argument]
) -> tuple[dict[str, Expr], dict[str, str]]:
    """Each parameter's value, and the caller's variable for each OUTPUT parameter."""
    if len(arguments) > len(parameters):
        raise SqlError(8144, f"Procedure or function {procedure} has too many arguments specified.")
    given = {
        argument.name or parameter.name: argument for argument, parameter in zip(arguments, parameters, strict=False)
    }
    if unknown := given.keys() - {parameter.name for parameter in parameters}:
        raise SqlError(8145, f"{min(unknown)} is not a parameter for procedure {procedure}.")
    bound = {}
    for parameter in parameters:
        value = given[parameter.name].value if parameter.name in given else None
        if value is None and not parameter.default:
            text = f"Procedure or function '{procedure}' expects parameter '{parameter.name}', which was not supplied."
            raise SqlError(201, text)
        bound[parameter.name] = cast(value or session.evaluate(parameter.default), parameter.type)
    return bound, {name: argument.output for name, argument in given.items() if argument.output}


def _dynamic(session: "Session", database: str, arguments: list[Argument]) -> Iterator[Event]:
    texts = [argument.value or NULL for argument in arguments[:2]]
    if not texts or any(text.value is not None and text.type.name not in t.STRINGS for text in texts):
        raise SqlError(214, "Procedure expects parameter '@statement' of type 'ntext/nchar/nvarchar'.")
    if len(arguments) > 2100:
        raise SqlError(8003, "The incoming request has too many parameters. The server supports a maximum of 2100.")
    parameters = declarations(Tokens(texts[1].value or "" if len(texts) > 1 else ""), session.db)
    variables, outputs = _bind(session, "sp_executesql", parameters, arguments[2:])
    outer = session.database, session.settings, set(session.temporary)
    session.database, session.settings = database, dict(session.settings)
    session.depth += 1
    try:
        yield from session.batch(texts[0].value or "", variables)
    finally:
        session.depth -= 1
        session.database, session.settings = outer[:2]
        session.temporary = {name: table for name, table in session.temporary.items() if name in outer[2]}
    for name, variable in outputs.items():
        set_variable(session, variable, variables[name])
