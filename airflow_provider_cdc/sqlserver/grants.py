"""What watching CDC needs beyond reading it. A login without these grants gets "unknown", not an error."""

from collections.abc import Callable
from typing import ParamSpec, TypeVar

from airflow_provider_cdc.exceptions import PermissionDeniedError

_P = ParamSpec("_P")
_T = TypeVar("_T")

SERVICES = "VIEW SERVER STATE (VIEW SERVER SECURITY STATE suffices from SQL Server 2022)"
SERVER_STATE = "VIEW SERVER STATE (VIEW SERVER PERFORMANCE STATE suffices from SQL Server 2022)"
DATABASE_STATE = "VIEW DATABASE STATE (VIEW DATABASE PERFORMANCE STATE suffices from SQL Server 2022)"
JOB_SETTINGS = "SELECT on msdb.dbo.cdc_jobs, or membership of db_owner"
JOB_HISTORY = "SELECT on msdb.dbo.cdc_jobs, msdb.dbo.sysjobactivity and msdb.dbo.sysjobhistory"


def unless_denied(read: Callable[_P, _T], *args: _P.args, **kwargs: _P.kwargs) -> _T | None:
    try:
        return read(*args, **kwargs)
    except PermissionDeniedError:
        return None
