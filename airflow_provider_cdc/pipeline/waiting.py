"""What a sensor learns from one look at the server."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Poll:
    message: str
    result: dict[str, Any] | None = None  # JSON, for XCom; None until the wait is over
