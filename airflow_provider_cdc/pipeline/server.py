"""One look at a database's CDC. Each fact is read when first needed, and is None if the login may not read it."""

from contextlib import suppress
from datetime import timedelta
from functools import cached_property
from zoneinfo import ZoneInfo

from airflow_provider_cdc.exceptions import ConfigurationError, PermissionDeniedError
from airflow_provider_cdc.feed import Feed
from airflow_provider_cdc.feed.commit import TableState
from airflow_provider_cdc.sqlserver import agent, catalog, jobs, scans
from airflow_provider_cdc.sqlserver.client import Client
from airflow_provider_cdc.sqlserver.clock import Clock
from airflow_provider_cdc.sqlserver.grants import unless_denied
from airflow_provider_cdc.sqlserver.jobs import Job, JobType
from airflow_provider_cdc.sqlserver.timeline import server_zone
from airflow_provider_cdc.tables import NamePattern, TableName


class Server:
    def __init__(self, client: Client) -> None:
        self.client = client
        self.database = catalog.database(client)
        self.database.require_cdc()
        self.has_agent = self.database.engine_edition != catalog.AZURE_SQL_DATABASE

    @cached_property
    def zone(self) -> ZoneInfo | None:
        return server_zone(self.client, self.database)

    @cached_property
    def clock(self) -> Clock:
        return Clock.read(self.client, self.zone)

    @cached_property
    def bounds(self) -> catalog.Bounds:
        return catalog.bounds(self.client)

    @cached_property
    def tables(self) -> dict[int, TableName]:
        """The source tables that the login can see, by object id."""
        return {table.object_id: name for name, table in catalog.tables(self.client).items()}

    @cached_property
    def jobs(self) -> dict[JobType, Job] | None:
        return unless_denied(jobs.jobs, self.client, self.database)

    @cached_property
    def agent_is_running(self) -> bool | None:
        return agent.is_running(self.client, self.database)

    @cached_property
    def scans(self) -> list[scans.LogScanSession] | None:
        return unless_denied(scans.sessions, self.client, self.clock)

    @property
    def retention(self) -> timedelta | None:
        job = self.job("cleanup")
        return timedelta(minutes=job.retention) if job and job.retention else None

    def job(self, job_type: JobType) -> Job | None:
        return (self.jobs or {}).get(job_type)

    def lacks(self, job_type: JobType) -> bool:
        """Whether the job is known to be missing."""
        return self.jobs is not None and job_type not in self.jobs

    def activity(self, job_type: JobType) -> agent.Activity | None:
        """Read anew on each call."""
        job = self.job(job_type)
        return unless_denied(agent.activity, self.client, job.job_id) if job and self.has_agent else None

    def history(self, job_type: JobType) -> tuple[bool, agent.Outcome | None]:
        """Whether the job's history can be read, and its last finished run."""
        job = self.job(job_type)
        with suppress(PermissionDeniedError):
            if job and self.has_agent:
                return True, agent.last_outcome(self.client, job.job_id)
        return False, None

    def states_in(self, feed: Feed) -> dict[str, TableState]:
        """The feed's tables that come from this database, even if it has been renamed."""
        name, fork = self.database.name, self.database.recovery_fork
        states = {
            table: state
            for table, state in feed.head().tables.items()
            if state.origin.database == name or (fork and state.origin.recovery_fork == fork)
        }
        if not states:
            raise ConfigurationError(
                f"The feed at {feed} has no table of database {self.database.name}. "
                "Check the path and the connection, and that CdcExtractOperator has run."
            )
        return states

    def table_of(self, instance: catalog.CaptureInstance) -> str:
        return str(self.tables.get(instance.source_object_id, instance.name))

    def instances(self, patterns: list[str]) -> list[catalog.CaptureInstance]:
        """The capture instances of the tables that match, or all if there are no ``patterns``."""
        if not patterns:
            return list(self.bounds.instances.values())
        ids = {instance.source_object_id for instance in self.bounds.instances.values()}
        tracked = {name: object_id for object_id, name in self.tables.items() if object_id in ids}
        place, remedy = f"the CDC tables of {self.database.name}", "Run CdcEnableOperator for it first."
        names = {name for pattern in patterns for name in NamePattern(pattern).require(tracked, place, remedy)}
        return [instance for name in sorted(names) for instance in self.bounds.instances_of(tracked[name])]
