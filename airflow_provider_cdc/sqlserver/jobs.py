"""The capture and cleanup jobs, and their settings."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import timedelta
from typing import Literal

from airflow_provider_cdc.arguments import as_bool, as_int, suggestion
from airflow_provider_cdc.exceptions import ConfigurationError, JobError, PermissionDeniedError, ServerError
from airflow_provider_cdc.sqlserver.catalog import AZURE_SQL_DATABASE, Database
from airflow_provider_cdc.sqlserver.client import Client, Row

JobType = Literal["capture", "cleanup"]
JOB_TYPES: tuple[JobType, ...] = ("capture", "cleanup")
SETTINGS: dict[JobType, tuple[str, ...]] = {
    "capture": ("maxtrans", "maxscans", "continuous", "pollinginterval"),
    "cleanup": ("retention", "threshold"),
}

_LIMITS = {
    "maxtrans": (1, 2**31 - 1),
    "maxscans": (1, 2**31 - 1),
    "pollinginterval": (0, 86_399),
    "retention": (1, 52_494_800),
    "threshold": (1, 2**63 - 1),
}
_UNITS = {"pollinginterval": "seconds", "retention": "minutes"}
_NO_JOBS_YET = (208, 22993, 22997)


@dataclass(frozen=True)
class Job:
    """The settings of the other job type are None."""

    job_type: JobType
    job_id: str
    maxtrans: int | None = None
    maxscans: int | None = None
    continuous: bool | None = None
    pollinginterval: int | None = None  # seconds
    retention: int | None = None  # minutes
    threshold: int | None = None

    @property
    def settings(self) -> dict[str, int]:
        return {name: getattr(self, name) for name in SETTINGS[self.job_type]}


def jobs(client: Client, database: Database) -> dict[JobType, Job]:
    try:
        rows = _rows(client, database)
    except ServerError as error:
        if error.number not in _NO_JOBS_YET:
            raise
        return {}
    return {
        row["job_type"]: Job(
            row["job_type"], str(row["job_id"]).upper(), **{name: row[name] for name in SETTINGS[row["job_type"]]}
        )
        for row in rows
    }


def missing(job_type: JobType, database: Database) -> JobError:
    return JobError(
        f"Database {database.name} has no {job_type} job. The first enabled table creates it, but it does not follow "
        f"a failover or a restore. Add it with CdcJobOperator(action='add', job_type='{job_type}')."
    )


def as_setting(name: str, value: object, minimum: int | None = None) -> int:
    """A job setting within the server's limits. A timedelta becomes the setting's own unit."""
    if name == "continuous":
        return as_bool(name, value)
    if name not in _LIMITS:
        raise ConfigurationError(f"{name!r} is not a job setting.{suggestion(name, [*_LIMITS, 'continuous'])}")
    if isinstance(value, timedelta) and name in _UNITS:
        whole, rest = divmod(value, timedelta(**{_UNITS[name]: 1}))
        value = str(value) if rest else whole
    lowest, highest = _LIMITS[name]
    label = f"{name}, in {_UNITS[name]}," if name in _UNITS else name
    return as_int(label, value, lowest if minimum is None else minimum, highest)


def as_settings(given: Mapping[str, object]) -> dict[str, int]:
    settings = {name: as_setting(name, value) for name, value in given.items() if value is not None}
    if settings.get("continuous") is False and settings.get("pollinginterval"):
        raise ConfigurationError("pollinginterval has no meaning with continuous=False. Leave one of them out.")
    return settings


def _rows(client: Client, database: Database) -> list[Row]:
    try:
        return client.rows("EXEC sys.sp_cdc_help_jobs")
    except PermissionDeniedError:
        # The procedure needs db_owner. A login that only watches can be granted the table.
        table = "cdc.cdc_jobs"
        if database.engine_edition != AZURE_SQL_DATABASE:
            table = "msdb.dbo.cdc_jobs WHERE database_id = DB_ID()"
        columns = ", ".join([*SETTINGS["capture"], *SETTINGS["cleanup"]])
        return client.rows(f"SELECT job_type, job_id, {columns} FROM {table}")
