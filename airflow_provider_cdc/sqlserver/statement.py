"""T-SQL text with its bound values."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime

from airflow_provider_cdc.lsn import Lsn


@dataclass(frozen=True)
class Typed:
    """A value with its declared type. The server converts text to dates, decimals and GUIDs."""

    value: str | int | bytes | None
    declaration: str

    @classmethod
    def of(cls, value: "Value") -> "Typed":
        match value:
            case Typed():
                return value
            case bool():
                return cls(int(value), "bit")
            case int():
                return cls(value, "bigint")
            case Lsn():
                return cls(bytes(value), "binary(10)")
            case bytes():
                return cls(value, "varbinary(8000)" if len(value) <= 8000 else "varbinary(max)")
            case datetime():  # as the server's own tables store local time
                return cls(value.replace(tzinfo=None).isoformat(timespec="milliseconds"), "datetime")
        return cls(value, "nvarchar(4000)" if len(value or "") <= 2000 else "nvarchar(max)")

    @property
    def literal(self) -> str:
        match self.value:
            case None:
                return "NULL"
            case bytes(value):
                return f"0x{value.hex().upper()}"
            case str(value):
                return "N'" + value.replace("'", "''") + "'"
        return str(self.value)


Value = Typed | str | int | bytes | Lsn | datetime | None


@dataclass(frozen=True)
class Statement:
    """``text`` refers to each of ``values`` as ``@name``."""

    text: str
    values: Mapping[str, Value] = field(default_factory=dict)

    @classmethod
    def call(cls, procedure: str, **arguments: Value) -> "Statement":
        """A procedure call that fails on a non-zero return code, which drivers would pass over."""
        passed = ", ".join(f"@{name} = @{name}" for name in arguments)
        return cls(
            f"DECLARE @return_code int; EXEC @return_code = {procedure} {passed}; "
            f"IF @return_code <> 0 THROW 50000, N'{procedure} reported a failure.', 1;",
            arguments,
        )

    @property
    def typed(self) -> dict[str, Typed]:
        return {name: Typed.of(value) for name, value in self.values.items()}

    @property
    def script(self) -> str:
        """The same statement for a DBA to read and run."""
        declared = [f"DECLARE @{name} {value.declaration} = {value.literal};" for name, value in self.typed.items()]
        return "\n".join([*declared, self.text, "GO"])
