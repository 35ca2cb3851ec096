"""Parses a query or an expression with sqlglot.

sqlglot sees only the shape: every name becomes ``_N`` and every value ``@_N``, where N is its token's position. So one
tree serves all statements of a shape, and sqlglot never rewrites a function or a literal into another dialect's.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import sqlglot
from sqlglot import exp

from airflow_provider_cdc.testing.contract import SqlError
from airflow_provider_cdc.testing.engine.lexer import Token, Tokens

Node = Any  # a sqlglot expression; its arguments are untyped
_SOFT_KEYWORDS = {"APPLY": ("CROSS", "OUTER"), "PARTITION": ("(",), "NEXT": ("FETCH",), "FIRST": ("FETCH",)}
_SOFT_KEYWORDS |= {"ONLY": ("ROWS", "ROW"), "TIES": ("WITH",)}


@dataclass(frozen=True)
class Syntax:
    tree: Node
    tokens: Sequence[Token]

    def position(self, node: Node) -> int:
        return int(node.name[1:])

    def name(self, node: Node) -> str:
        return self.tokens[self.position(node)].value if node and node.name else ""

    def from_here(self, node: Node) -> Tokens:
        tokens = Tokens(self.tokens)
        tokens.position = self.position(node)
        return tokens


def parse(items: Sequence[Token]) -> Syntax:
    shape, tokens, paging = [], Tokens(items), False
    while tokens:
        paging = paging or tokens.peek().key == "ORDER"
        shape.append(_next_shape(tokens, paging))
    try:
        return Syntax(_parse(" ".join(shape)), items)
    except sqlglot.ParseError as error:
        near = error.errors[0]["highlight"].lstrip("@") if error.errors else ""
        near = items[int(near[1:])].text if near.startswith("_") else near
        raise SqlError(102, f"Incorrect syntax near '{near[:100]}'.", 15) from None


def _next_shape(tokens: Tokens, paging: bool) -> str:
    position, before, token = tokens.position, tokens.peek(-1).key, tokens.next()
    calls = tokens.peek().key == "("
    if calls and token.key in ("WITH", "OPTION"):
        tokens.group()
        return ""
    if token.kind in ("string", "binary", "number", "variable"):
        return f"(@_{position})" if before == "TOP" else f"@_{position}"
    if before == "(" and tokens.peek(-3).key == "CONVERT":
        tokens.until(",")
        return f"@_{position}"
    if token.key == "AS" and _inside_cast(tokens):
        tokens.until()
        return f", @_{position + 1}"
    if before in _SOFT_KEYWORDS.get(token.key, ()) and (token.key != "PARTITION" or tokens.at("BY")):
        return token.key
    if paging and (token.key == "OFFSET" or (token.key in ("ROW", "ROWS") and before not in ("BY", ",", "."))):
        return token.key
    if token.is_identifier or (calls and token.key in ("LEFT", "RIGHT")):
        return f"_{position}"
    return token.key


def _inside_cast(tokens: Tokens) -> bool:
    depth = 0
    for back in range(2, tokens.position):
        key = tokens.peek(-back).key
        depth += (key == ")") - (key == "(")
        if depth < 0 or (depth == 0 and key in ("SELECT", "AS")):
            return key == "(" and tokens.peek(-back - 1).key in ("CAST", "TRY_CAST")
    return False


@lru_cache(maxsize=2048)
def _parse(shape: str) -> Node:
    return sqlglot.parse_one(shape, read="tsql")


def flatten(node: Node, *same: str) -> list[Node]:
    """The operands of a left-deep chain, which may be too long to recurse into."""
    operands, inner = [node.expression], node.this
    while type(inner) is type(node) and all(inner.args.get(name) == node.args.get(name) for name in same):
        operands.append(inner.expression)
        inner = inner.this
    return [inner, *reversed(operands)]


def unwrap(node: Node) -> Node:
    while isinstance(node, exp.Subquery | exp.Paren):
        node = node.this
    return node
