"""The catalog views, management views and file reader of Extended Events."""

from collections.abc import Callable
from uuid import UUID

from airflow_provider_cdc.testing.contract import SqlError
from airflow_provider_cdc.testing.engine import Database, Session
from airflow_provider_cdc.testing.engine.registry import Rows
from airflow_provider_cdc.testing.platforms import Platform
from airflow_provider_cdc.testing.xevents.events import PHASE_STATES
from airflow_provider_cdc.testing.xevents.sessions import EventSession, ExtendedEvents

_PACKAGE = UUID("655fd93f-3364-40d5-b2ba-330f7ffb6491")
_MODULE = UUID("ce79811f-1a80-40e1-8f5d-7445a3f375e7")
_PERMISSION = "VIEW SERVER PERFORMANCE STATE"
_ADDRESS = "event_session_address varbinary(8)"
SessionRows = Callable[[EventSession], Rows]


def _numbered(session: EventSession) -> dict[str, int]:
    return {name: number for number, name in enumerate([*session.events, *session.targets], 1)}


def _definition(session: EventSession) -> Rows:
    options = session.options
    latency, mode = options["MAX_DISPATCH_LATENCY"] * 1000, options["EVENT_RETENTION_MODE"]
    return [(session.name, mode, latency, options["MAX_MEMORY"], options["STARTUP_STATE"] == "ON")]


def _target_data(session: EventSession) -> Rows:
    session.flush()  # as querying this view does on a server
    return [(name, target.xml()) for name, target in session.open_targets.items()]


_CATALOG: dict[str, tuple[str, SessionRows]] = {
    "s": (
        "name sysname, event_retention_mode_desc sysname, max_dispatch_latency int, max_memory int, startup_state bit",
        _definition,
    ),
    "_events": (
        "event_id int, name sysname, package sysname, predicate nvarchar(3000)",
        lambda s: [(_numbered(s)[name], name, "sqlserver", event.predicate_text) for name, event in s.events.items()],
    ),
    "_targets": (
        "target_id int, name sysname, package sysname",
        lambda s: [(_numbered(s)[name], name, "package0") for name in s.targets],
    ),
    "_actions": (
        "event_id int, package sysname, name sysname",
        lambda s: [(_numbered(s)[name], *a.split(".")) for name, event in s.events.items() for a in event.actions],
    ),
    "_fields": (
        "object_id int, name sysname, value nvarchar(4000)",
        lambda s: [(_numbered(s)[t], key, str(value)) for t, set_ in s.targets.items() for key, value in set_.items()],
    ),
}
_RUNNING: dict[str, tuple[str, SessionRows]] = {
    "s": (
        "address varbinary(8), name sysname, create_time datetime, dropped_event_count int, dropped_buffer_count int",
        lambda s: [(s.name, s.started, 0, 0)],
    ),
    "_events": (f"{_ADDRESS}, event_name nvarchar(60)", lambda s: [(name,) for name in s.events]),
    "_targets": (f"{_ADDRESS}, target_name nvarchar(60), target_data nvarchar(max)", _target_data),
}


def register_views(events: ExtendedEvents, platform: Platform) -> None:
    view = events.server.registry.view
    scope, infix = ("database", "database_") if platform.is_database else ("server", "")
    permission = "VIEW DATABASE PERFORMANCE STATE" if platform.is_database else _PERMISSION

    def defined(rows: SessionRows) -> Callable[[Session, Database], Rows]:
        return lambda caller, _: [
            (s.id, *row) for s in events.sessions.values() if caller.access.holds(_PERMISSION) for row in rows(s)
        ]

    def running(rows: SessionRows) -> Callable[[Session, Database], Rows]:
        return lambda *_: [(s.id.to_bytes(8), *row) for s in events.running() for row in rows(s)]

    for suffix, (columns, rows) in _CATALOG.items():
        view(f"sys.{scope}_event_session{suffix}", f"event_session_id int, {columns}")(defined(rows))
    for suffix, (columns, rows) in _RUNNING.items():
        view(f"sys.dm_xe_{infix}session{suffix}", columns, permission)(running(rows))

    view("sys.dm_xe_packages", "name sysname, guid uniqueidentifier", permission)(lambda *_: [("sqlserver", _PACKAGE)])
    view("sys.dm_xe_objects", "name sysname, object_type sysname, package_guid uniqueidentifier", permission)(
        lambda *_: [(name, "event", _PACKAGE) for name in events.known]
    )
    columns = "object_name sysname, name sysname, type_name sysname, column_type sysname"
    view("sys.dm_xe_object_columns", columns, permission)(
        lambda *_: [(event, *field, "data") for event, fields in events.known.items() for field in fields.items()]
    )
    view("sys.dm_xe_map_values", "name sysname, map_key int, map_value nvarchar(3072)", permission)(
        lambda *_: [("logreader_phase_states", *entry) for entry in PHASE_STATES.items() if events.known]
    )

    @view(
        "sys.fn_xe_file_target_read_file",
        "module_guid uniqueidentifier, package_guid uniqueidentifier, object_name nvarchar(60), "
        "event_data nvarchar(max), file_name nvarchar(260), file_offset bigint"
        + ", timestamp_utc datetime2"
        * (events.server.version >= 2017),
        permission,
    )
    def read_file(_: Session, __: Database, path: str, ___: None, first_file: str | None, offset: int | None) -> Rows:
        platform.check_event_file(path)
        if "*" not in path and not events.disk.matching(path):
            raise SqlError(25718, f'The log file name "{path}" is invalid. Verify that the file exists.')
        for session in events.running():
            session.dispatch(events.server.clock.now())
        return [
            (_MODULE, _PACKAGE, event.name, event.xml(typed=False), name, start, event.time)
            for name, start, event in events.disk.read(path, first_file, offset)
        ]
