"""An event's WHERE clause: comparisons with literals, under AND, OR and NOT."""

import operator
from collections.abc import Callable, Collection, Mapping
from typing import Any

from airflow_provider_cdc.testing.contract import SqlError
from airflow_provider_cdc.testing.engine import Tokens, unsupported
from airflow_provider_cdc.testing.xevents.events import PHASE_STATES

Predicate = Callable[[Mapping[str, Any]], bool]
_COMPARISONS = {"=": "eq", "<>": "ne", "!=": "ne", "<": "lt", "<=": "le", ">": "gt", ">=": "ge"}


def read_predicate(tokens: Tokens, fields: Collection[str]) -> Predicate:
    alternatives = [[_term(tokens, fields)]]
    while word := tokens.accept("AND", "OR"):
        if word == "OR":
            alternatives.append([])
        alternatives[-1].append(_term(tokens, fields))
    return lambda values: any(all(term(values) for term in terms) for terms in alternatives)


def read_literal(tokens: Tokens) -> int | str:
    """Event session statements take no variables and no expressions."""
    if tokens.accept("("):
        value = read_literal(tokens)
        tokens.expect(")")
        return value
    if tokens.peek().kind == "string":
        return tokens.next().value
    if not tokens.peek().text.isdigit():
        raise tokens.error()
    return int(tokens.next().text)


def _term(tokens: Tokens, fields: Collection[str]) -> Predicate:
    if tokens.accept("NOT"):
        negated = _term(tokens, fields)
        return lambda values: not negated(values)
    if tokens.accept("("):
        inner = read_predicate(tokens, fields)
        tokens.expect(")")
        return inner
    field = ".".join(tokens.name()).lower()
    if tokens.at("(", "LIKE"):
        raise unsupported("event predicates other than plain comparisons")
    if field not in fields:
        raise SqlError(25706, f'The event attribute or predicate source, "{field}", could not be found.')
    compare, literal = getattr(operator, _COMPARISONS[tokens.expect(*_COMPARISONS)]), read_literal(tokens)
    if field == "phase_state_name":
        literal = {label: key for key, label in PHASE_STATES.items()}.get(str(literal).title(), literal)
    if isinstance(literal, str):
        return lambda values: bool(compare(str(values[field]).lower(), literal.lower()))
    return lambda values: isinstance(values[field], int) and compare(values[field], literal)
