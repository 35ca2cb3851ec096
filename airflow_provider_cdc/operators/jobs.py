"""Configure and control the capture and cleanup jobs."""

from collections.abc import Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from airflow_provider_cdc.operators.base import AdminOperator

if TYPE_CHECKING:
    from airflow.providers.common.compat.sdk import Context

_SETTINGS = ("maxtrans", "maxscans", "continuous", "pollinginterval", "retention", "threshold")


class CdcConfigureJobsOperator(AdminOperator):
    """
    Change the jobs' settings. All are checked before any is sent, and one that is left out keeps its value.

    Returns ``changed``, with the old and new value of each setting that differed, and ``restarted``.

    :param maxtrans: Transactions in one scan. (templated)
    :param maxscans: Scans before capture pauses. (templated)
    :param continuous: Whether capture keeps running. (templated)
    :param pollinginterval: The pause, in seconds or as a timedelta. (templated)
    :param retention: How long changes are kept, in minutes or as a timedelta. (templated)
    :param threshold: Rows in one DELETE of cleanup. (templated)
    :param restart: Restart a running capture job whose settings changed, since only then do they apply. (templated)
    :param wait_timeout: How long Agent may take to stop or start it.
    """

    template_fields: Sequence[str] = (*AdminOperator.template_fields, *_SETTINGS, "restart")

    def __init__(
        self,
        *,
        maxtrans: int | str | None = None,
        maxscans: int | str | None = None,
        continuous: bool | str | None = None,
        pollinginterval: timedelta | int | str | None = None,
        retention: timedelta | int | str | None = None,
        threshold: int | str | None = None,
        restart: bool | str = True,
        wait_timeout: timedelta | float = 120,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.maxtrans = maxtrans
        self.maxscans = maxscans
        self.continuous = continuous
        self.pollinginterval = pollinginterval
        self.retention = retention
        self.threshold = threshold
        self.restart = restart
        self.wait_timeout = wait_timeout

    def perform(self, context: "Context") -> dict[str, Any]:
        done = self.hook.configure_jobs(
            restart=self.restart,
            # The try before may have stored the settings and then died, even with capture stopped.
            force_restart=getattr(context.get("ti"), "try_number", 1) > 1,
            wait_timeout=self.wait_timeout,
            **{name: getattr(self, name) for name in _SETTINGS},
        )
        changes = ", ".join(f"{name} from {old} to {new}" for name, (old, new) in done.changed.items())
        self.log.info("Settings to change: %s. Capture restart: %s.", changes or "none", done.restarted)
        return {"changed": {name: list(values) for name, values in done.changed.items()}, "restarted": done.restarted}


class CdcJobOperator(AdminOperator):
    """
    Start, stop, add or drop a job, or scan the log once. Safe to repeat. Returns whether anything ``changed``.

    A start waits until the job has started, not until it ends. ``CdcCleanupSensor`` waits for a cleanup's end.

    :param action: ``"start"``, ``"stop"``, ``"add"``, ``"drop"``, or ``"scan"``, which needs no Agent. (templated)
    :param job_type: ``"capture"`` or ``"cleanup"``. (templated)
    :param maxtrans: For a scan, the transactions in each round. (templated)
    :param maxscans: For a scan, the most rounds. (templated)
    :param wait_timeout: How long Agent may take to stop or start the job.
    """

    template_fields: Sequence[str] = (*AdminOperator.template_fields, "action", "job_type", "maxtrans", "maxscans")

    def __init__(
        self,
        *,
        action: str,
        job_type: str = "capture",
        maxtrans: int | str | None = None,
        maxscans: int | str | None = None,
        wait_timeout: timedelta | float = 120,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.action = action
        self.job_type = job_type
        self.maxtrans = maxtrans
        self.maxscans = maxscans
        self.wait_timeout = wait_timeout

    def perform(self, context: "Context") -> dict[str, bool]:
        changed = self.hook.control_job(
            self.action, self.job_type, maxtrans=self.maxtrans, maxscans=self.maxscans, wait_timeout=self.wait_timeout
        )
        self.log.info("%s job, action %s: %s.", self.job_type, self.action, "done" if changed else "nothing to do")
        return {"changed": changed}
