"""Log sequence numbers."""

import re
from functools import total_ordering

from airflow_provider_cdc.exceptions import ConfigurationError

_TEXT = re.compile(r"(?:0x)?([0-9a-f]{8}):?([0-9a-f]{8}):?([0-9a-f]{4})", re.IGNORECASE)
_SIZE = 10


@total_ordering
class Lsn:
    """A ``binary(10)`` position in the log, from bytes, ``0x0000004A00008CB80001`` or ``0000004A:00008CB8:0001``."""

    def __init__(self, value: "Lsn | bytes | bytearray | str") -> None:
        # The scan views end their LSN text with a NUL.
        if isinstance(value, str) and (match := _TEXT.fullmatch(value.strip(" \t\r\n\0\xa0'\"()"))):
            value = bytes.fromhex("".join(match.groups()))
        if not isinstance(value, Lsn | bytes | bytearray) or len(bytes(value)) != _SIZE:
            raise ConfigurationError(
                f"{value!r} is not an LSN. Give 10 bytes, or all 20 hexadecimal digits as "
                "'0x0000004A00008CB80001' or '0000004A:00008CB8:0001'."
            )
        self._bytes = bytes(value)

    def next(self) -> "Lsn":
        return self._moved(1)

    def previous(self) -> "Lsn":
        return self._moved(-1)

    def _moved(self, step: int) -> "Lsn":
        try:
            return Lsn((int(self) + step).to_bytes(_SIZE))
        except OverflowError:
            raise ConfigurationError(f"There is no LSN beyond {self}.") from None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Lsn) and self._bytes == other._bytes

    def __lt__(self, other: "Lsn") -> bool:
        return self._bytes < other._bytes if isinstance(other, Lsn) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._bytes)

    def __bytes__(self) -> bytes:
        return self._bytes

    def __int__(self) -> int:
        return int.from_bytes(self._bytes)

    def __str__(self) -> str:
        return f"0x{self._bytes.hex().upper()}"

    def __repr__(self) -> str:
        return f"Lsn('{self}')"
