"""What SQL Server Agent says about itself and a job. Times are the server's local ones."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from airflow_provider_cdc.sqlserver.catalog import Database
from airflow_provider_cdc.sqlserver.client import Client
from airflow_provider_cdc.sqlserver.grants import unless_denied
from airflow_provider_cdc.sqlserver.statement import Typed

START_AGENT = (
    "Start the SQL Server Agent service. On Linux, run mssql-conf set sqlagent.enabled true, "
    "or set MSSQL_AGENT_ENABLED=true, and restart."
)
_RUNNING = 4
_STATUSES = {0: "failed", 1: "succeeded", 3: "cancelled"}


@dataclass(frozen=True)
class Activity:
    """A job's newest run since Agent started."""

    requested: datetime | None = None
    started: datetime | None = None
    stopped: datetime | None = None
    next_run: datetime | None = None

    @property
    def is_running(self) -> bool:
        return self.started is not None and self.stopped is None

    @property
    def is_open(self) -> bool:
        """Running, or about to."""
        return bool(self.requested or self.started) and self.stopped is None


@dataclass(frozen=True)
class Outcome:
    """A finished run. Agent keeps its times in whole seconds."""

    instance_id: int
    status: str
    started: datetime
    ended: datetime
    message: str


def is_running(client: Client, database: Database) -> bool | None:
    """None if the login may not ask, or the platform does not say."""
    if database.is_azure:
        return None
    text = "SELECT status FROM sys.dm_server_services WHERE servicename LIKE N'SQL Server Agent%'"
    rows = unless_denied(lambda: client.rows(text))
    return rows[0]["status"] == _RUNNING if rows else None


def is_reported_off(messages: list[str]) -> bool:
    """With Agent off, the procedures succeed and only print this."""
    return any("SQLServerAgent is not currently running" in message for message in messages)


def activity(client: Client, job_id: str) -> Activity:
    # Rows of Agent's earlier sessions stay behind, and can look as if they still ran.
    rows = client.rows(
        "SELECT run_requested_date AS requested, start_execution_date AS started, stop_execution_date AS stopped, "
        "next_scheduled_run_date AS next_run FROM msdb.dbo.sysjobactivity "
        "WHERE job_id = @job AND session_id = (SELECT MAX(session_id) FROM msdb.dbo.sysjobactivity)",
        job=Typed(job_id, "uniqueidentifier"),
    )
    return Activity(**rows[0]) if rows else Activity()


def last_outcome(client: Client, job_id: str) -> Outcome | None:
    job = Typed(job_id, "uniqueidentifier")
    newest = "FROM msdb.dbo.sysjobhistory WHERE job_id = @job AND {} ORDER BY instance_id DESC"
    rows = client.rows(
        "SELECT TOP (1) instance_id, run_status, run_date, run_time, run_duration, message "
        + newest.format("step_id = 0 AND run_status IN (0, 1, 3)"),
        job=job,
    )
    if not rows:
        return None
    (row,) = rows
    status, message = _STATUSES[row["run_status"]], row["message"]
    if status == "failed":  # the cause is in the step's row
        step = newest.format("step_id > 0 AND run_status = 0 AND instance_id < @outcome")
        causes = client.rows(f"SELECT TOP (1) message {step}", job=job, outcome=row["instance_id"])
        message = causes[0]["message"] if causes else message
    started = datetime.strptime(str(row["run_date"]), "%Y%m%d") + _hhmmss(row["run_time"])
    return Outcome(row["instance_id"], status, started, started + _hhmmss(row["run_duration"]), message or "")


def _hhmmss(number: int) -> timedelta:
    return timedelta(hours=number // 10000, minutes=number // 100 % 100, seconds=number % 100)
