"""CREATE, ALTER and DROP EVENT SESSION."""

from dataclasses import replace
from typing import Any

from airflow_provider_cdc.testing.contract import SqlError
from airflow_provider_cdc.testing.engine import Session, Tokens, unsupported
from airflow_provider_cdc.testing.platforms import Platform
from airflow_provider_cdc.testing.xevents.events import ACTIONS
from airflow_provider_cdc.testing.xevents.predicates import read_literal, read_predicate
from airflow_provider_cdc.testing.xevents.sessions import DEFAULT_OPTIONS, EventSession, ExtendedEvents, Subscription
from airflow_provider_cdc.testing.xevents.targets import OPTIONS, EventFile, RingBuffer

_NOT_MODELLED = ("cdc_session", "cdc_error", "cdc_job", "error_reported", "histogram", "event_counter")
_CHOICES = {
    "EVENT_RETENTION_MODE": ("ALLOW_SINGLE_EVENT_LOSS", "ALLOW_MULTIPLE_EVENT_LOSS", "NO_EVENT_LOSS"),
    "MEMORY_PARTITION_MODE": ("NONE", "PER_NODE", "PER_CPU"),
    "TRACK_CAUSALITY": ("ON", "OFF"),
    "STARTUP_STATE": ("ON", "OFF"),
}


class EventSessionStatements:
    def __init__(self, events: ExtendedEvents, platform: Platform) -> None:
        self._events, self._platform = events, platform
        events.server.registry.statement("CREATE EVENT SESSION")(self._create)
        events.server.registry.statement("ALTER EVENT SESSION")(self._alter)
        events.server.registry.statement("DROP EVENT SESSION")(self._drop)

    def _create(self, caller: Session, tokens: Tokens) -> None:
        name = self._name(caller, tokens, "CREATE")
        if not self._platform.is_database and not _may(caller, "CREATE ANY EVENT SESSION"):
            raise SqlError(15247, "User does not have permission to perform this action.")
        if name.lower() in self._events.sessions:
            raise SqlError(25631, f'The event session, "{name}", already exists. Choose a unique name.')
        session = EventSession(next(self._events.ids), name)
        tokens.separated(lambda: self._add_event(session, tokens))
        if tokens.at("ADD"):
            tokens.separated(lambda: self._add_target(session, tokens))
        if tokens.accept("WITH"):
            session.options |= tokens.enclosed(lambda: _option(tokens))
        tokens.finish()
        self._events.sessions[name.lower()] = session

    def _alter(self, caller: Session, tokens: Tokens) -> None:
        name = self._name(caller, tokens, "ALTER")
        clauses = {"STATE = START": "ENABLE", "STATE = STOP": "DISABLE", "WITH": "OPTION"}
        clause = tokens.at(*clauses, "ADD EVENT", "DROP EVENT", "ADD TARGET", "DROP TARGET") or tokens.expect("WITH")
        old = self._find(caller, name, "alter", f"ALTER ANY EVENT SESSION {clauses.get(clause, clause)}")
        old.flush()
        # On a copy, so that a statement that fails changes nothing.
        session = replace(old, events=dict(old.events), targets=dict(old.targets), options=dict(old.options))
        if tokens.accept("STATE = START", "STATE = STOP"):
            start = clause.endswith("START")
            if start == bool(session.started):
                state = "started" if start else "stopped"
                raise SqlError(25705 if start else 25704, f"The event session has already been {state}.")
            session.started = caller.server.clock.local() if start else None
        elif clause != "WITH":
            change = {"ADD EVENT": self._add_event, "ADD TARGET": self._add_target}.get(clause, _remove)
            tokens.separated(lambda: change(session, tokens))
        if tokens.accept("WITH"):
            options = dict(tokens.enclosed(lambda: _option(tokens)))
            if session.started and (fixed := options.keys() - {"STARTUP_STATE"}):
                raise SqlError(25707, f'The option, "{min(fixed)}", cannot be changed while the session is running.')
            session.options |= options
        tokens.finish()
        session.open_targets = {
            target: old.open_targets.get(target) or self._open(target, OPTIONS[target] | options)
            for target, options in session.targets.items()
            if session.started
        }
        self._events.sessions[name.lower()] = session

    def _drop(self, caller: Session, tokens: Tokens) -> None:
        name = self._name(caller, tokens, "DROP")
        self._find(caller, name, "drop", "DROP ANY EVENT SESSION").flush()
        del self._events.sessions[name.lower()]

    def _name(self, caller: Session, tokens: Tokens, verb: str) -> str:
        name = tokens.identifier()
        if self._platform.is_database and tokens.at("ON SERVER"):
            raise SqlError(25737, "Extended event sessions are not available in server scope in Azure SQL Database.")
        tokens.expect("ON DATABASE" if self._platform.is_database else "ON SERVER")
        caller.begin_implicitly()
        if caller.transaction.depth:
            raise SqlError(574, f"{verb} EVENT SESSION statement cannot be used inside a user transaction.")
        return name

    def _find(self, caller: Session, name: str, verb: str, permission: str) -> EventSession:
        if name.lower() not in self._events.sessions or not _may(caller, permission):
            text = f"Cannot {verb} the event session '{name}', because it does not exist or you do not have permission."
            raise SqlError(15151, text)
        return self._events.sessions[name.lower()]

    def _add_event(self, session: EventSession, tokens: Tokens) -> None:
        tokens.expect("ADD EVENT")
        name = _known(tokens, "event", [f"sqlserver.{event}" for event in self._events.known]).split(".")[1]
        if self._platform.is_database:
            raise SqlError(25743, f"The event 'sqlserver.{name}' is not available for Azure SQL Database.")
        if name in session.events:
            raise SqlError(25639, f'The event, "sqlserver.{name}", cannot be added twice to an event session.')
        actions, predicate, text = [], None, None
        if tokens.accept("("):
            if tokens.accept("ACTION"):
                actions = tokens.enclosed(lambda: _known(tokens, "event action", list(ACTIONS)))
            if tokens.accept("WHERE"):
                start = tokens.position
                predicate = read_predicate(tokens, [*self._events.known[name], *ACTIONS])
                text = " ".join(token.text for token in tokens.items[start : tokens.position]).replace(" . ", ".")
            tokens.expect(")")
        session.events[name] = Subscription(actions, predicate, text)

    def _add_target(self, session: EventSession, tokens: Tokens) -> None:
        tokens.expect("ADD TARGET")
        name = _known(tokens, "target", [f"package0.{target}" for target in OPTIONS]).split(".")[1]
        if name in session.targets:
            raise SqlError(25639, f'The target, "package0.{name}", cannot be added twice to an event session.')

        def setting() -> tuple[str, int | str]:
            if (option := tokens.identifier().lower()) not in OPTIONS[name]:
                raise SqlError(25629, f'For target, "package0.{name}", the attribute, "{option}", does not exist.')
            tokens.expect("=")
            return option, read_literal(tokens)

        options = session.targets[name] = {}
        if tokens.accept("( SET"):
            options.update(tokens.separated(setting))
            tokens.expect(")")
        if name == "event_file":
            if "filename" not in options:
                raise SqlError(25641, 'For target, "package0.event_file", the parameter "filename" is missing.')
            self._platform.check_event_file(options["filename"])

    def _open(self, target: str, options: dict[str, Any]) -> RingBuffer | EventFile:
        return RingBuffer(options) if target == "ring_buffer" else EventFile(options, self._events.disk)


def _may(caller: Session, permission: str) -> bool:
    granular = caller.server.version >= 2022 and caller.access.holds(permission)
    return granular or caller.access.holds("ALTER ANY EVENT SESSION")


def _known(tokens: Tokens, what: str, names: list[str]) -> str:
    name = ".".join(tokens.name()).lower()
    if name.rpartition(".")[2] in _NOT_MODELLED:
        raise unsupported(f"the {what} {name}")
    if name not in names:
        raise SqlError(25623, f'The {what} name, "{name}", is invalid, or the object could not be found')
    return name


def _remove(session: EventSession, tokens: Tokens) -> None:
    entries = session.events if tokens.expect("DROP EVENT", "DROP TARGET") == "DROP EVENT" else session.targets
    if (name := tokens.name()[-1].lower()) not in entries:
        raise SqlError(25624, f'The event session does not contain "{name}".')
    del entries[name]


def _option(tokens: Tokens) -> tuple[str, int | str]:
    name = tokens.expect(*DEFAULT_OPTIONS)
    tokens.expect("=")
    if name in _CHOICES:
        return name, tokens.expect(*_CHOICES[name])
    if name == "MAX_DISPATCH_LATENCY" and tokens.accept("INFINITE"):
        return name, 0
    number = int(read_literal(tokens))
    unit = tokens.expect("SECONDS") if name == "MAX_DISPATCH_LATENCY" else tokens.accept("KB", "MB")
    return name, number * 1024 if unit == "MB" else number
