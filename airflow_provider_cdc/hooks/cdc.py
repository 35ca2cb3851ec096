"""The hook."""

from airflow_provider_cdc.hooks.changes import ChangesHook
from airflow_provider_cdc.hooks.enable import EnableHook
from airflow_provider_cdc.hooks.events import EventsHook
from airflow_provider_cdc.hooks.health import HealthHook
from airflow_provider_cdc.hooks.jobs import JobsHook


class CdcHook(ChangesHook, EnableHook, EventsHook, JobsHook, HealthHook):
    """
    SQL Server's CDC procedures, functions and views as typed methods.

    :param mssql_conn_id: An ``mssql`` or ``odbc`` connection.
    :param database: In place of the connection's.
    :param driver: ``"mssql-python"`` or ``"pymssql"`` for an ``mssql`` connection, ``"pyodbc"`` for an ``odbc`` one.
    :param hook_params: ``login_timeout``, ``query_timeout`` and ``lock_timeout`` in seconds, ``server_timezone``,
        and keywords for the driver.
    :param dry_run: Log the statements that would change the server, and do not send them.
    """
