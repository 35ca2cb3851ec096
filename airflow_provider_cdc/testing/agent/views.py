"""Agent's tables in msdb, and the state of its service."""

from datetime import datetime

from airflow_provider_cdc.testing.agent.jobs import Agent
from airflow_provider_cdc.testing.agent.procedures import SETTING_COLUMNS, setting_values
from airflow_provider_cdc.testing.contract import SqlError
from airflow_provider_cdc.testing.engine import Database, Session
from airflow_provider_cdc.testing.engine.registry import Rows

_JOB = "job_id uniqueidentifier"


def register_views(agent: Agent) -> None:
    view, own = agent.server.registry.view, agent.platform.is_database
    name = "cdc.cdc_jobs" if own else "msdb.dbo.cdc_jobs"

    @view(name, f"database_id int, job_type nvarchar(20), {_JOB}, {SETTING_COLUMNS}", "SELECT")
    def cdc_jobs(_: Session, database: Database) -> Rows:
        if not (database.cdc if own else agent.has_jobs_table):
            raise SqlError(208, f"Invalid object name '{name}'.")
        jobs = [job for job in agent.jobs.values() if not own or job.database.id == database.id]
        return [(job.database.id, job.type, job.id, *setting_values(job)) for job in jobs]

    if not own:
        _register_agent_views(agent)


def _register_agent_views(agent: Agent) -> None:
    view, zone = agent.server.registry.view, agent.server.clock.zone

    def local(moment: datetime | None) -> datetime | None:
        """Agent keeps whole seconds."""
        return moment and moment.astimezone(zone).replace(microsecond=0)

    @view("msdb.dbo.sysjobs", f"{_JOB}, name sysname, enabled tinyint", "SELECT")
    def jobs(*_: object) -> Rows:
        return [(job.id, job.name, 1) for job in agent.jobs.values()]

    @view("msdb.dbo.syssessions", "session_id int, agent_start_date datetime", "SELECT")
    def sessions(*_: object) -> Rows:
        return enumerate(map(local, agent.sessions), 1)

    @view(
        "msdb.dbo.sysjobactivity",
        f"session_id int, {_JOB}, run_requested_date datetime, start_execution_date datetime, "
        "stop_execution_date datetime, next_scheduled_run_date datetime, job_history_id int",
        "SELECT",
    )
    def activity(*_: object) -> Rows:
        for job in agent.jobs.values():
            for session, run in job.activity.items():
                yield (
                    session,
                    job.id,
                    *map(local, (run.requested, run.started, run.stopped, job.next_run)),
                    run.history_id,
                )

    @view(
        "msdb.dbo.sysjobhistory",
        f"instance_id int, {_JOB}, step_id int, step_name sysname, sql_message_id int, sql_severity int, "
        "message nvarchar(4000), run_status int, run_date int, run_time int, run_duration int, "
        "retries_attempted int, server sysname",
        "SELECT",
    )
    def history(*_: object) -> Rows:
        for row in agent.history:
            step = f"Change Data Capture {row.job.type.title()} Agent" if row.step else "(Job outcome)"
            start, seconds = row.started.astimezone(zone), int((row.stopped - row.started).total_seconds())
            duration = seconds // 3600 * 10000 + seconds // 60 % 60 * 100 + seconds % 60
            outcome = row.error, 16 * bool(row.error), row.message, row.status
            times = int(f"{start:%Y%m%d}"), int(f"{start:%H%M%S}"), duration
            yield row.id, row.job.id, row.step, step, *outcome, *times, 0, "simulator"

    @view(
        "sys.dm_server_services",
        "servicename nvarchar(256), startup_type int, startup_type_desc nvarchar(256), status int, "
        "status_desc nvarchar(256), last_startup_time datetime",
        "VIEW SERVER SECURITY STATE",
    )
    def services(*_: object) -> Rows:
        yield "SQL Server (MSSQLSERVER)", 2, "Automatic", 4, "Running", local(agent.sessions[0])
        status = (4, "Running") if agent.is_running else (1, "Stopped")
        yield "SQL Server Agent (MSSQLSERVER)", 2, "Automatic", *status, local(agent.sessions[-1])
