"""The events and actions of package ``sqlserver`` that are modelled, and their XML."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from xml.sax.saxutils import escape

PHASE_STATES = {0: "Begin", 1: "End"}
FIELDS = {
    "cdc_cleanup_job_status": {
        "change_table_id": "uint32",
        "retention": "int64",
        "threshold": "int64",
        "change_table_delete_count": "int64",
        "lsn_time_mapping_delete_count": "int64",
        "cleanup_error": "int64",
        "low_water_mark": "unicode_string",
    },
    "repl_logscan_session": {
        "database_id": "int32",
        "session_id": "uint32",
        "phase_number": "int32",
        "phase_state_name": "logreader_phase_states",
        "start_time": "filetime",
        **dict.fromkeys(["max_trans", "command_count", "tran_count", "log_record_count"], "int64"),
        **dict.fromkeys(["schema_change_count", "tran_completed", "articles_completed"], "int64"),
        **dict.fromkeys(["start_lsn", "end_lsn", "last_commit_lsn"], "unicode_string"),
        **dict.fromkeys(["first_begin_cdc_lsn", "last_commit_cdc_lsn"], "unicode_string"),
        "log_scan_size_bytes": "uint64",
        "wait_stats": "unicode_string",
        "repl_timer_perf_parameters_in_ticks": "unicode_string",
    },
}
_SINCE_2025 = {"database_id", "log_scan_size_bytes", "wait_stats", "repl_timer_perf_parameters_in_ticks"}
ACTIONS = {
    "sqlserver.database_id": "uint16",
    "sqlserver.database_name": "unicode_string",
    "package0.event_sequence": "uint64",
}


def events_of(version: int) -> dict[str, dict[str, str]]:
    """The type of each field, by event."""
    return {
        event: {name: kind for name, kind in fields.items() if version >= 2025 or name not in _SINCE_2025}
        for event, fields in FIELDS.items()
        if version >= 2022
    }


@dataclass(frozen=True)
class Occurrence:
    name: str
    time: datetime
    data: Mapping[str, object]
    actions: Mapping[str, object]

    def xml(self, *, typed: bool) -> str:
        def element(tag: str, attributes: str, kind: str, value: object) -> str:
            mapped = kind == "logreader_phase_states"
            return (
                f"<{tag} {attributes}>"
                + (f'<type name="{kind}" package="{"sqlserver" if mapped else "package0"}"></type>' if typed else "")
                + f"<value>{_text(value)}</value>"
                + (f"<text>{PHASE_STATES[bool(value)]}</text>" if mapped else "")
                + f"</{tag}>"
            )

        parts = [element("data", f'name="{name}"', FIELDS[self.name][name], value) for name, value in self.data.items()]
        for action, value in self.actions.items():
            package, name = action.split(".")
            parts.append(element("action", f'name="{name}" package="{package}"', ACTIONS[action], value))
        return f'<event name="{self.name}" package="sqlserver" timestamp="{_text(self.time)}">{"".join(parts)}</event>'

    @property
    def size(self) -> int:
        """Bytes in the server's binary form, roughly: far fewer than as XML."""
        values: Iterable[object] = (*self.data.values(), *self.actions.values())
        return 32 + sum(8 + 2 * len(value) if isinstance(value, str) else 8 for value in values)


def _text(value: object) -> str:
    if isinstance(value, datetime):
        return value.astimezone(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
    return escape(str(value))
