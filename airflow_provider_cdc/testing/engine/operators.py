"""Literals, arithmetic and comparison, with SQL Server's result types."""

import operator
from dataclasses import replace
from decimal import Decimal

from airflow_provider_cdc.testing.contract import MAX, SqlError, SqlType
from airflow_provider_cdc.testing.engine import duck, values
from airflow_provider_cdc.testing.engine import types as t
from airflow_provider_cdc.testing.engine.casts import CONDITION, Expr, cast, constant, key, shared_type
from airflow_provider_cdc.testing.engine.lexer import Token, unsupported

_FOLDS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "=": operator.eq, "<>": operator.ne}
_FOLDS |= {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


def sized(name: str, length: int, collation: str | None = None) -> SqlType:
    type_ = SqlType(name, max(length, 1), collation=collation)
    return replace(type_, length=MAX) if length > t.longest(type_) else type_


def literal(token: Token, collation: str) -> Expr:
    text = token.value
    if token.kind == "binary":
        data = bytes.fromhex("0" * (len(text) % 2) + text[2:])
        return constant(data, sized("varbinary", len(data)))
    if token.kind == "string":
        type_ = SqlType("varchar" if token.text[0] == "'" else "nvarchar", collation=collation)
        data = text.encode(t.encoding(type_), "replace")
        length = len(data) // (1 + (type_.name == "nvarchar"))
        return constant(data.decode(t.encoding(type_)), sized(type_.name, length, collation))
    if text[0] == "$":
        return cast(constant(text[1:], t.TEXT), t.sql_type("money"))
    if "e" in text.lower():
        return constant(float(text), t.FLOAT)
    if text.isdigit() and int(text) < 2**31:
        return constant(int(text), t.INT)
    whole, _, fraction = text.partition(".")
    return constant(Decimal(text), SqlType("numeric", 0, max(len(whole.lstrip("0") + fraction), 1), len(fraction)))


def negate(item: Expr) -> Expr:
    item = cast(item, t.sql_type("smallint")) if item.type.name == "tinyint" else item
    if not item.constant:
        return replace(item, code=f"(-{item.sql})")
    if item.value is None:
        return item
    return replace(item, value=values.EXACT.minus(item.value) if isinstance(item.value, Decimal) else -item.value)


def compare(left: Expr, symbol: str, right: Expr) -> Expr:
    type_ = shared_type([left, right])
    if type_.name in t.SIZED:
        type_ = replace(type_, name=type_.name.replace("var", "").replace("char", "varchar"), length=MAX)
    elif type_.name == "timestamp":
        type_ = t.BYTES
    elif type_.name == "sql_variant" or (type_.name in t.FRACTIONAL and left.type != right.type):
        type_ = t.TEXT if type_.name == "sql_variant" else replace(type_, scale=7)
    left, right = cast(left, type_), cast(right, type_)
    if left.constant and right.constant and type_.name in t.NUMBERS | t.BINARIES:
        unknown = left.value is None or right.value is None
        return constant(None if unknown else _FOLDS[symbol](left.value, right.value), CONDITION)
    ordered = symbol not in ("=", "<>")
    return Expr(f"({key(left, ordered)} {symbol} {key(right, ordered)})", CONDITION)


def arithmetic(left: Expr, symbol: str, right: Expr) -> Expr:
    type_ = shared_type([left, right])
    if type_.name in t.SIZED and symbol == "+":
        return concatenate([left, right], type_)
    if type_.name not in t.NUMBERS:
        raise unsupported(f"the operator {symbol} on {type_.name}")
    if type_.name in t.DECIMALS:
        left, right = _as_decimal(left, type_), _as_decimal(right, type_)
        type_ = _decimal_result(left.type, symbol, right.type)
    else:
        left, right = cast(left, type_), cast(right, type_)
    if type_.name in t.INTEGERS and symbol in _FOLDS and left.value is not None and right.value is not None:
        return cast(constant(_FOLDS[symbol](left.value, right.value), t.FLOAT), type_)
    sql = f"CAST({_calculation(left, symbol, right, type_)} AS {t.duck_type(type_)})"
    if symbol in "/%" and not right.value:
        failure = duck.raising(SqlError(8134, "Divide by zero error encountered."))
        sql = f"CASE WHEN {right.sql} = 0 THEN {failure} ELSE {sql} END"
    return Expr(sql, type_)


def _calculation(left: Expr, symbol: str, right: Expr, result: SqlType) -> str:
    a, b = left.sql, right.sql
    if result.name in t.DECIMALS | t.MONEY:
        a, b = (f"CAST({side.sql} AS DECIMAL(38,{side.type.scale}))" for side in (left, right))
        if symbol == "/":  # DuckDB would divide as floating point
            shift = 10 ** (result.scale + right.type.scale - left.type.scale)
            a, b = (f"replace({side}::VARCHAR, '.', '')::HUGEINT" for side in (a, b))
            return f"({a} * {shift} // {b})::DECIMAL(38,0) * {Decimal(1).scaleb(-result.scale):f}"
    if result.name == "bit":
        a, b = f"{a}::INTEGER", f"{b}::INTEGER"
    if symbol == "^":
        return f"xor({a}, {b})"
    return f"({a} {'//' if symbol == '/' and result.name in t.INTEGERS else symbol} {b})"


def _as_decimal(item: Expr, other: SqlType) -> Expr:
    _, precision, scale = t.dimensions(item.type if item.type.name in t.NUMBERS else other)
    if item.type.name == "int" and item.value is not None:
        precision = len(str(abs(item.value)))
    return cast(item, SqlType(other.name, 0, precision, scale))


def _decimal_result(a: SqlType, symbol: str, b: SqlType) -> SqlType:
    whole_a, whole_b, scale = a.precision - a.scale, b.precision - b.scale, max(a.scale, b.scale)
    if symbol == "*":
        whole, scale = whole_a + whole_b + 1, a.scale + b.scale
    elif symbol == "/":
        whole, scale = whole_a + b.scale, max(6, a.scale + b.precision + 1)
    else:
        whole = min(whole_a, whole_b) if symbol == "%" else max(whole_a, whole_b) + 1
    if whole + scale > 38:
        scale = max(38 - whole, min(scale, 6)) if symbol in "*/" else min(scale, 39 - whole)
    return SqlType(a.name, 0, min(whole + scale, 38), scale)


def concatenate(parts: list[Expr], like: SqlType) -> Expr:
    whole = replace(like, name="var" + like.name if like.name in ("char", "binary") else like.name, length=MAX)
    whole = replace(whole, name="nvarchar") if like.name == "nchar" else whole
    lengths = [part.type.length or 40 for part in parts]
    type_ = whole if MAX in lengths else replace(whole, length=min(sum(lengths), t.longest(whole)))
    rank = max(0, *(part.rank for part in parts))
    parts = [cast(part, whole) for part in parts]
    if all(part.constant for part in parts):
        items = [part.value for part in parts]
        return cast(Expr("", whole, value=None if None in items else items[0][:0].join(items), rank=rank), type_)
    return Expr("(" + " || ".join(part.sql for part in parts) + ")", type_, rank=rank)


def choose(branches: list[tuple[Expr, Expr]], otherwise: Expr) -> Expr:
    """CASE."""
    results = [otherwise, *(result for _, result in branches)]
    type_ = shared_type(results)
    if all(condition.constant for condition, _ in branches):
        return cast(next((result for condition, result in branches if condition.value), otherwise), type_)
    whens = " ".join(f"WHEN {condition.sql} THEN {cast(result, type_).sql}" for condition, result in branches)
    nullable, rank = any(result.nullable for result in results), max(0, *(result.rank for result in results))
    return Expr(f"CASE {whens} ELSE {cast(otherwise, type_).sql} END", type_, nullable, rank=rank)


def is_null(item: Expr) -> Expr:
    return constant(item.value is None, CONDITION) if item.constant else Expr(f"({item.sql} IS NULL)", CONDITION)


def invert(condition: Expr) -> Expr:
    if condition.constant:
        return constant(None if condition.value is None else not condition.value, CONDITION)
    return Expr(f"(NOT {condition.sql})", CONDITION)


def connect(word: str, conditions: list[Expr]) -> Expr:
    """AND or OR."""
    if all(condition.value is not None for condition in conditions):
        return constant((all if word == "AND" else any)(condition.value for condition in conditions), CONDITION)
    return Expr("(" + f" {word} ".join(condition.sql for condition in conditions) + ")", CONDITION)
