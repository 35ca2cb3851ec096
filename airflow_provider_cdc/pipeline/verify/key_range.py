"""A range of a table's first key column."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from airflow_provider_cdc.columns import INTEGER_TYPES, Column
from airflow_provider_cdc.exceptions import ConfigurationError

# The server sorts text and GUIDs by rules of its own, so the same range could not be found in a copy.
_SORTED_ALIKE = frozenset({*INTEGER_TYPES, "decimal", "numeric", "date", "datetime", "smalldatetime", "datetime2"})


@dataclass(frozen=True)
class KeyRange:
    """From ``low``, up to but not including ``high``. Either may be None."""

    low: Any = None
    high: Any = None

    def of(self, column: Column, table: str) -> "KeyRange":
        """The same range in the column's type."""
        if self == KeyRange():
            return self
        if column.type not in _SORTED_ALIKE:
            raise ConfigurationError(
                f"A key range needs a number or a date as the first key column, and {column.name} of {table} is "
                f"{column.declaration}, which only the server can sort. Verify the whole table."
            )
        low, high = _value("key_from", self.low, column, table), _value("key_below", self.high, column, table)
        if low is not None and high is not None and low >= high:
            raise ConfigurationError("key_from is not less than key_below, so the range holds no key.")
        return KeyRange(low, high)

    def keep(self, pieces: Iterable[pa.Table], column: Column) -> Iterator[pa.Table]:
        for piece in pieces:
            for compare, bound in ((pc.greater_equal, self.low), (pc.less, self.high)):
                if bound is not None:
                    piece = piece.filter(compare(piece[column.name], pa.scalar(bound, column.arrow_type)))
            yield piece


def _value(argument: str, typed: object, column: Column, table: str) -> Any:
    try:
        return None if typed is None else pa.scalar(str(typed).strip()).cast(column.arrow_type).as_py()
    except pa.ArrowInvalid:
        raise ConfigurationError(
            f"{argument} {str(typed)!r} is not a value of {column.name} of {table}, which is {column.declaration}. "
            "Write numbers plainly, and dates as '2027-01-31' or '2027-01-31 09:30:00', without a zone."
        ) from None
