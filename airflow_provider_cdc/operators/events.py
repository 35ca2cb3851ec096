"""Manage the Extended Events sessions."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from airflow_provider_cdc.arguments import DEFAULT_SESSION
from airflow_provider_cdc.exceptions import UnsupportedError
from airflow_provider_cdc.operators.base import AdminOperator

if TYPE_CHECKING:
    from airflow.providers.common.compat.sdk import Context


class CdcEventSessionOperator(AdminOperator):
    """
    Create and start the event sessions that report on cleanup and on log scans. Safe to repeat.

    They serve every database of the server, and start with it. A server without these events is left alone and the
    task succeeds, since ``CdcCleanupSensor`` also works there. Returns ``supported``, and in ``changed`` whether each
    session had to change.

    :param action: ``"start"`` (which first creates, if needed), ``"create"``, ``"stop"`` or ``"drop"``. (templated)
    :param session_name: Scan events go to a second session, with ``_scans`` added to this name. (templated)
    :param events: ``"cleanup"``, ``"scans"`` or both. (templated)
    :param filename: Keep events in files on the server, which outlast a restart, not in a ring buffer. (templated)
    """

    template_fields: Sequence[str] = (*AdminOperator.template_fields, "action", "session_name", "events", "filename")

    def __init__(
        self,
        *,
        action: str = "start",
        session_name: str = DEFAULT_SESSION,
        events: Sequence[str] | str = ("cleanup", "scans"),
        filename: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.action = action
        self.session_name = session_name
        self.events = events
        self.filename = filename

    def perform(self, context: "Context") -> dict[str, Any]:
        try:
            changed = self.hook.manage_event_session(
                self.action, self.session_name, events=self.events, filename=self.filename
            )
        except UnsupportedError as error:
            self.log.warning("%s CdcCleanupSensor works without them, but cannot give progress or totals.", error)
            return {"supported": False, "changed": {}}
        for session, did in changed.items():
            self.log.info("Event session %s: %s", session, self.action if did else "nothing to do")
        return {"supported": True, "changed": changed}
