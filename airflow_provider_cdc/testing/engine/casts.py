"""Typed expressions, their conversions, and the keys by which they compare."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, reduce
from typing import Any

from airflow_provider_cdc.testing.contract import MAX, SqlError, SqlType
from airflow_provider_cdc.testing.engine import duck, values
from airflow_provider_cdc.testing.engine import types as t
from airflow_provider_cdc.testing.engine.clock import DAY, MINUTE, SECOND, YEAR_1970

CONDITION = SqlType("bit", length=1)  # what a predicate gives, as opposed to a bit value
_GUID_ORDER = ((25, 12), (20, 4), (17, 2), (15, 2), (12, 2), (10, 2), (7, 2), (5, 2), (3, 2), (1, 2))


@dataclass(frozen=True, slots=True)
class Expr:
    """DuckDB SQL with its SQL Server type. Literals and variables are constants, and have no SQL until it is needed."""

    code: str
    type: SqlType
    nullable: bool = True
    value: Any = None
    rank: int = 0  # of its collation: 1 for a column, 2 for COLLATE; -1 marks the untyped NULL

    @property
    def constant(self) -> bool:
        return not self.code

    @property
    def sql(self) -> str:
        return self.code or duck.literal(self.value, self.type)


NULL = Expr("", t.INT, rank=-1)


def constant(value: Any, type_: SqlType) -> Expr:
    return Expr("", type_, value is None, value)


def shared_type(items: Sequence[Expr]) -> SqlType:
    typed = sorted((item for item in items if item.rank >= 0), key=lambda item: -item.rank)
    return reduce(t.common_type, [item.type for item in typed] or [t.INT])


def key(item: Expr, ordered: bool = False) -> str:
    """SQL that is equal, and if asked also sorts, as SQL Server's comparison of the value does."""
    sql, name = item.sql, item.type.name
    if name in t.LEGACY_LOBS or name in ("xml", "geometry", "geography"):
        raise SqlError(306, f"The {name} data type cannot be compared or sorted, except when using IS NULL.")
    if name == "datetimeoffset":
        return f"({sql}).ticks"
    if name == "uniqueidentifier" and ordered:
        return "(" + " || ".join(f"substr({sql}, {start}, {size})" for start, size in _GUID_ORDER) + ")"
    if name not in t.STRINGS:
        return sql
    collation = (item.type.collation or "").upper()
    sql = f"rtrim({sql}, ' ')"
    exact = f"lower({sql})" if t.ignores_case(collation) else sql
    exact = f"strip_accents({exact})" if "_AI" in collation else exact
    return f"(strip_accents(lower({sql})) || chr(1) || {exact})" if ordered and "_BIN" not in collation else exact


def local_ticks(item: Expr) -> str:
    sql = item.sql
    return f"(({sql}).ticks + ({sql}).minutes * {MINUTE}::BIGINT)" if item.type.name == "datetimeoffset" else sql


def timestamp(ticks: str) -> str:
    return f"make_timestamp({ticks} // 10 - {YEAR_1970 // 10})"


def with_offset(utc: str, minutes: str) -> str:
    return f"CASE WHEN {utc} IS NOT NULL THEN {{'ticks': {utc}, 'minutes': CAST({minutes} AS SMALLINT)}} END"


@cache
def _converter(source: SqlType, target: SqlType, style: int) -> Callable[[Any], Any]:
    return lambda value: values.convert(value, source, target, style)


def cast(item: Expr, target: SqlType, style: int = 0) -> Expr:
    """Converts set-wise where bulk loads need it, and otherwise by calling ``values.convert`` for each row."""
    source = item.type
    if item.constant:
        return Expr("", target, item.nullable, values.convert(item.value, source, target, style), max(item.rank, 0))
    if source == target:
        return item
    slow = duck.callback(_converter(source, target, style), target, item.sql)
    if target.name in t.STRINGS:
        sql = _to_text(item, target, style, slow)
    elif target.name in t.BINARIES:
        sql = None if style else _to_bytes(item, target, slow)
    elif source.name in t.TEMPORAL and target.name in t.TEMPORAL and source.name != "time":
        sql = _to_moment(item, target, slow)
    else:
        sql = _to_scalar(item, target)
    return replace(item, code=sql or slow, type=target)


def _to_scalar(item: Expr, target: SqlType) -> str | None:
    sql, source = item.sql, item.type
    if source.name in t.NUMBERS and target.name in t.NUMBERS:
        truncates = target.name in t.INTEGERS and source.name in t.DECIMALS | t.FLOATS
        return f"CAST({f'trunc({sql})' if truncates else sql} AS {t.duck_type(target)})"
    if source.name in t.BINARIES and target.name == "uniqueidentifier":
        order = r"\4\3\2\1-\6\5-\8\7-\9"
        digits = f"regexp_replace(rpad(hex({sql}), 32, '0'), '{'(..)' * 8}(.*)', '{order}')"
        return f"regexp_replace({digits}, '(.{{12}})$', '-\\1')"
    return None


def _to_text(item: Expr, target: SqlType, style: int, slow: str) -> str | None:
    sql, source = item.sql, item.type
    room = f"strlen({sql}) <= {target.length}" if target.length > 0 else "true"
    if source.name in t.STRINGS:
        if target.name not in t.UNICODE and t.encoding(source) != t.encoding(target):
            room += f" AND strlen({sql}) = length({sql})"
        elif target.name not in ("char", "nchar") and (target.length <= 0 or 0 < source.length <= target.length):
            return sql
    else:
        if not (text := _format(item, style)):
            return None
        sql = text
        room = f"strlen({sql}) <= {target.length}" if target.length > 0 else "true"
    if target.name in ("char", "nchar"):
        room, sql = f"{room} AND strlen({sql}) = length({sql})", f"rpad({sql}, {target.length}, ' ')"
    return sql if room == "true" else f"CASE WHEN NOT ({room}) THEN {slow} ELSE {sql} END"


def _format(item: Expr, style: int) -> str | None:
    source = item.type
    if source.name in {*t.INTEGERS, "uniqueidentifier"} or (source.name in t.DECIMALS and not source.scale):
        return f"CAST({item.sql} AS VARCHAR)"
    if source.name in t.BINARIES - set(t.CLR) and style:
        return f"('{'0x' * (style == 1)}' || hex({item.sql}))"
    if source.name in ("time", "datetime2") and style in (0, 121) and source.scale:
        whole = f"strftime({timestamp(item.sql)}, '{'%Y-%m-%d ' * (source.name != 'time')}%H:%M:%S.')"
        return f"({whole} || left(printf('%07d', {item.sql} % {SECOND}), {source.scale}))"
    return None


def _to_bytes(item: Expr, target: SqlType, slow: str) -> str | None:
    sql, source = item.sql, item.type
    if source.name in t.BINARIES:
        simple = "true"
    elif source.name in t.STRINGS and target.name not in t.CLR:
        simple, sql = f"strlen({sql}) = length({sql})", f"encode({sql})"
        sql = f"unhex(regexp_replace(hex({sql}), '(..)', '\\100', 'g'))" if source.name in t.UNICODE else sql
    elif source.name in t.INTEGERS:
        simple, sql = f"{sql} >= 0", f"unhex(lpad(hex({sql}), {2 * t.dimensions(source)[0]}, '0'))"
    else:
        return None
    if target.length > 0:
        simple += f" AND octet_length({sql}) {'<=' if target.name == 'varbinary' else '='} {target.length}"
    return sql if simple == "true" else f"CASE WHEN NOT ({simple}) THEN {slow} ELSE {sql} END"


def _to_moment(item: Expr, target: SqlType, slow: str) -> str:
    ticks = local_ticks(item)
    unit = MINUTE if target.name == "smalldatetime" else 10 ** (7 - target.scale)
    sql = f"(({ticks} + {unit // 2}) // {unit} * {unit})"
    if target.name == "date":
        sql = f"({ticks} // {DAY} * {DAY})"
    elif target.name == "datetime":
        sql = f"((({ticks} // 100000 * 3 + ({ticks} % 100000 * 3 + 50000) // 100000)::HUGEINT * 100000 + 1) // 3)"
    low, high = values.TICK_RANGES[target.name]
    outside = f"{sql} NOT BETWEEN {low} AND {high}"
    sql = f"CAST({sql}{f' % {DAY}' * (target.name == 'time')} AS BIGINT)"
    if target.name == "datetimeoffset":
        minutes = f"({item.sql}).minutes" if item.type.name == "datetimeoffset" else "0"
        sql = with_offset(f"({sql} - {minutes} * {MINUTE}::BIGINT)", minutes)
    return f"CASE WHEN {outside} THEN {slow} ELSE {sql} END"


@cache
def _checker(target: SqlType, text: str) -> Callable[[Any], Any]:
    def check(value: Any) -> Any:
        whole = replace(target, length=MAX)
        if len(values.convert(value.rstrip(" ") if isinstance(value, str) else value, whole, t.BYTES)) > limit:
            raise SqlError(2628, text)
        return values.convert(value, whole, target)

    limit = t.dimensions(target)[0]
    return check


def assign(item: Expr, target: SqlType, table: str, column: str) -> Expr:
    """Like ``cast``, but a value that is too long for the column is an error."""
    if target.name not in t.SIZED or target.length == MAX or item.type.name not in t.STRINGS | t.BINARIES:
        return cast(item, target)
    check = _checker(target, f"String or binary data would be truncated in table '{table}', column '{column}'.")
    whole = cast(item, replace(target, name=target.name.replace("var", "").replace("char", "varchar"), length=MAX))
    if item.constant:
        return constant(None if item.value is None else check(whole.value), target)
    size = f"{'strlen' if target.name in t.STRINGS else 'octet_length'}({whole.sql})"
    slow = duck.callback(check, target, whole.sql)
    return Expr(f"CASE WHEN {size} > {target.length} THEN {slow} ELSE {cast(item, target).sql} END", target)
