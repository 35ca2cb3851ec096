"""Translates scalar expressions and predicates."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from sqlglot import exp

from airflow_provider_cdc.testing.contract import SqlError
from airflow_provider_cdc.testing.engine import duck, functions, operators
from airflow_provider_cdc.testing.engine import types as t
from airflow_provider_cdc.testing.engine.casts import CONDITION, NULL, Expr, cast, constant, key, shared_type
from airflow_provider_cdc.testing.engine.lexer import unsupported
from airflow_provider_cdc.testing.engine.syntax import Node, flatten, unwrap

if TYPE_CHECKING:
    from airflow_provider_cdc.testing.engine.queries import Compiler

_ARITHMETIC = {exp.Add: "+", exp.Sub: "-", exp.Mul: "*", exp.Div: "/", exp.Mod: "%"}
_SIGNS: dict[type, str] = {**_ARITHMETIC, exp.BitwiseAnd: "&", exp.BitwiseOr: "|", exp.BitwiseXor: "^"}  # type: ignore
_COMPARISONS: dict[type, str] = {exp.EQ: "=", exp.NEQ: "<>", exp.LT: "<", exp.LTE: "<=", exp.GT: ">", exp.GTE: ">="}
_AGGREGATES = ("COUNT", "COUNT_BIG", "MIN", "MAX", "SUM", "AVG")


@dataclass
class Source:
    """One item of a FROM clause."""

    name: str
    columns: list[tuple[str, Expr]]
    on_read: Callable[[str], None] = lambda _: None
    row_id: str = ""
    sql: str = ""
    origin: list[str] = field(default_factory=list)  # the object's name, in parts
    lookup: dict[str, Expr] = field(default_factory=dict)


class Scope:
    """The columns that an expression can name."""

    def __init__(self, compiler: "Compiler", parent: "Scope | None" = None) -> None:
        self.compiler, self.parent = compiler, parent
        self.sources: list[Source] = []
        self.grouped: set[str] = set()

    def column(self, qualifier: str, name: str) -> Expr:
        fold = self.compiler.fold
        found = []
        for source in self.sources:
            if not qualifier or fold(source.name) == fold(qualifier):
                source.lookup = source.lookup or {fold(column): item for column, item in source.columns}
                if item := source.lookup.get(fold(name)):
                    source.on_read(name)
                    found.append(item)
        if len(found) > 1:
            raise SqlError(209, f"Ambiguous column name '{name}'.")
        if found:
            return found[0]
        if self.parent:
            return self.parent.column(qualifier, name)
        raise SqlError(207, f"Invalid column name '{name}'.")

    def value(self, node: Node) -> Expr:
        item = self._translate(node)
        if item.type == CONDITION:
            raise SqlError(102, "Incorrect syntax: a condition is not a value.", 15)
        return self.in_group(item)

    def in_group(self, item: Expr) -> Expr:
        """Rows group by comparison key, so any one spelling stands for the group."""
        return replace(item, code=f"any_value({item.code})") if item.code in self.grouped else item

    def condition(self, node: Node) -> Expr:
        item = self._translate(node)
        if item.type != CONDITION:
            raise SqlError(4145, "An expression of non-boolean type specified where a condition is expected.", 15)
        return item

    def ordering(self, order: Node, resolve: Callable[[Node], Expr] | None = None) -> str:
        terms = [
            key((resolve or self.value)(term.this), ordered=True)
            + (" DESC NULLS LAST" if term.args.get("desc") else " NULLS FIRST")
            for term in order.expressions
        ]
        return " ORDER BY " + ", ".join(terms)

    def _translate(self, node: Node) -> Expr:
        kind = type(node)
        if kind in _SIGNS:
            return operators.arithmetic(self.value(node.this), _SIGNS[kind], self.value(node.expression))
        if kind in _COMPARISONS:
            return operators.compare(self.value(node.this), _COMPARISONS[kind], self.value(node.expression))
        if not (method := getattr(self, f"_on_{node.key}", None)):
            raise unsupported(f"{node.key.upper()} in an expression")
        item: Expr = method(node)
        return operators.invert(item) if node.args.get("negate") else item

    def _on_parameter(self, node: Node) -> Expr:
        return self.compiler.session.operand(self.compiler.syntax.tokens[self.compiler.syntax.position(node)])

    def _on_column(self, node: Node) -> Expr:
        qualifier, name = (self.compiler.syntax.name(part) for part in (node.args.get("table"), node.this))
        if name.upper() in ("CURRENT_TIMESTAMP", "CURRENT_USER", "SYSTEM_USER"):
            return functions.call(self.compiler, name, [])
        return self.column(qualifier, name)

    def _on_null(self, _: Node) -> Expr:
        return NULL

    def _on_paren(self, node: Node) -> Expr:
        return self._translate(node.this)

    def _on_neg(self, node: Node) -> Expr:
        return operators.negate(self.value(node.this))

    def _on_not(self, node: Node) -> Expr:
        return operators.invert(self.condition(node.this))

    def _on_and(self, node: Node) -> Expr:
        return operators.connect(node.key.upper(), [self.condition(operand) for operand in flatten(node)])

    _on_or = _on_and

    def _on_is(self, node: Node) -> Expr:
        return operators.is_null(self.value(node.this))

    def _on_between(self, node: Node) -> Expr:
        item, low, high = (self.value(node.args[name]) for name in ("this", "low", "high"))
        return operators.connect("AND", [operators.compare(item, ">=", low), operators.compare(item, "<=", high)])

    def _on_in(self, node: Node) -> Expr:
        item = self.value(node.this)
        if not node.args.get("query"):
            return operators.connect("OR", [operators.compare(item, "=", self.value(e)) for e in node.expressions])
        sql, source = self.compiler.derive(self.compiler.query(node.args["query"], self))
        type_ = shared_type([item, member := source.columns[0][1]])
        return Expr(f"({key(cast(item, type_))} IN (SELECT {key(cast(member, type_))} FROM {sql}))", CONDITION)

    def _on_escape(self, node: Node) -> Expr:
        item = self._on_like(node.this, self.value(node.expression).value)
        return operators.invert(item) if node.this.args.get("negate") else item

    def _on_like(self, node: Node, escape: str = "") -> Expr:
        item, pattern = self.value(node.this), self.compiler.evaluate(self.value(node.expression))
        if pattern is None:
            return constant(None, CONDITION)
        parts = re.findall(f"{re.escape(escape)}.|" * bool(escape) + r"\[[^\]]+\]|.", pattern, re.DOTALL)
        regex = "".join(
            {"%": ".*", "_": "."}.get(part)
            or (part if len(part) > 2 else f"\\x{{{ord(part[-1]):x}}}")  # a [set], or one literal character
            for part in parts
        )
        flags = "si" if t.ignores_case(item.type.collation) else "s"
        return Expr(f"regexp_full_match({cast(item, t.TEXT).sql}, {duck.quote(regex + ' *')}, '{flags}')", CONDITION)

    def _on_collate(self, node: Node) -> Expr:
        item, name = self.value(node.this), self.compiler.syntax.name(node.expression)
        name = self.compiler.session.db.collation if name.upper() in ("DATABASE_DEFAULT", "CATALOG_DEFAULT") else name
        return replace(cast(item, replace(item.type, collation=name)), rank=2)

    def _on_case(self, node: Node) -> Expr:
        def test(when: Node) -> Expr:
            return (
                operators.compare(self.value(node.this), "=", self.value(when)) if node.this else self.condition(when)
            )

        branches = [(test(branch.this), self.value(branch.args["true"])) for branch in node.args["ifs"]]
        return operators.choose(branches, self.value(node.args["default"]) if node.args.get("default") else NULL)

    def _on_exists(self, node: Node) -> Expr:
        return Expr(f"EXISTS ({self.compiler.query(node.this, self).sql})", CONDITION)

    def _on_subquery(self, node: Node) -> Expr:
        query = self.compiler.query(node, self)
        if len(query.columns) != 1:
            raise SqlError(116, "Only one expression can be specified in the select list of a subquery.")
        return Expr(f"({query.sql})", query.columns[0].type, rank=1)

    def _on_dot(self, node: Node) -> Expr:
        if not isinstance(node.expression, exp.Anonymous):
            raise unsupported("a name of more than four parts")
        schema, name = (self.compiler.syntax.name(part) for part in (node.this, node.expression))
        return functions.call(self.compiler, f"{schema}.{name}", [self.value(e) for e in node.expression.expressions])

    def _on_anonymous(self, node: Node) -> Expr:
        syntax, arguments = self.compiler.syntax, node.expressions
        name = syntax.name(node).upper()
        if name in _AGGREGATES:
            return self._aggregate(name, arguments[0])
        if name == "CAST":
            return self._convert(arguments[1], arguments[0])
        if name == "CONVERT":
            return self._convert(*arguments)
        if name == "IIF":
            return operators.choose(
                [(self.condition(arguments[0]), self.value(arguments[1]))], self.value(arguments[2])
            )
        if name in ("DATEADD", "DATEDIFF", "DATEDIFF_BIG", "DATEPART"):
            part = constant(syntax.name(arguments[0]).lower(), t.SYSNAME)
            return functions.call(self.compiler, name, [part, *map(self.value, arguments[1:])])
        return functions.call(self.compiler, name, [self.value(argument) for argument in arguments])

    def _convert(self, type_node: Node, operand: Node, style: Node = None) -> Expr:
        item = self.value(operand)
        collation = item.type.collation or self.compiler.session.db.collation
        target = t.read_type(self.compiler.syntax.from_here(type_node), collation, length=30)
        return replace(cast(item, target, self.value(style).value if style else 0), nullable=True)

    def _aggregate(self, name: str, argument: Node, over: str = "") -> Expr:
        distinct = isinstance(argument, exp.Distinct)
        grouped, self.grouped = self.grouped, self.grouped if over else set()
        item = None if isinstance(argument, exp.Star) else self.value(argument.expressions[0] if distinct else argument)
        self.grouped = grouped
        if item is None or name.startswith("COUNT"):
            counted = "*" if item is None else f"DISTINCT {key(item)}" if distinct else item.sql
            return cast(Expr(f"count({counted}){over}", t.BIGINT), t.INT if name == "COUNT" else t.BIGINT)
        if item.type.name == "bit" or (name in ("SUM", "AVG") and item.type.name not in t.NUMBERS):
            raise SqlError(8117, f"Operand data type {item.type.name} is invalid for {name.lower()} operator.")
        if name in ("MIN", "MAX"):
            by = key(item, ordered=True)
            return Expr(f"{name}({by}){over}" if by == item.sql else f"arg_{name}({item.sql}, {by}){over}", item.type)
        type_ = t.common_type(item.type, t.INT)
        type_ = replace(item.type, precision=38) if type_.name in t.DECIMALS else type_
        total = Expr(f"CAST(sum({'DISTINCT ' * distinct}{item.sql}){over} AS {t.duck_type(type_)})", type_)
        return total if name == "SUM" else operators.arithmetic(total, "/", self._aggregate("COUNT", argument, over))

    def _on_window(self, node: Node) -> Expr:
        if node.args.get("spec"):
            raise unsupported("window frames")
        partition = ", ".join(key(self.value(term)) for term in node.args.get("partition_by") or [])
        order = self.ordering(node.args["order"]) if node.args.get("order") else ""
        over = f" OVER ({partition and 'PARTITION BY '}{partition}{order})"
        name = self.compiler.syntax.name(unwrap(node.this)).upper()
        if name in _AGGREGATES:
            return self._aggregate(name, node.this.expressions[0], over)
        if name in ("LEAD", "LAG"):
            item, *rest = map(self.value, node.this.expressions)
            arguments = [item, *rest[:1], *(cast(default, item.type) for default in rest[1:])]
            return Expr(f"{name}({', '.join(argument.sql for argument in arguments)}){over}", item.type)
        if name not in ("ROW_NUMBER", "RANK", "DENSE_RANK"):
            raise unsupported(f"the window function {name}")
        return Expr(f"{name}(){over}", t.BIGINT)
