"""The procedures that turn CDC on and off."""

from dataclasses import asdict, dataclass

from airflow_provider_cdc.exceptions import UnsupportedError
from airflow_provider_cdc.sqlserver.agent import is_reported_off
from airflow_provider_cdc.sqlserver.catalog import Database
from airflow_provider_cdc.sqlserver.client import Client
from airflow_provider_cdc.sqlserver.statement import Statement
from airflow_provider_cdc.tables import TableName, quote

_EDITIONS_WITHOUT_CDC = {4: "SQL Server Express", 6: "Azure Synapse", 11: "Azure Synapse"}
_AGENT_OFF = (
    "SQL Server Agent is not running, so nothing is captured and the transaction log will grow. Start Agent (on Linux: "
    "MSSQL_AGENT_ENABLED=true), or schedule scans with CdcJobOperator."
)


@dataclass(frozen=True)
class InstanceSettings:
    """The parameters of ``sys.sp_cdc_enable_table``. None leaves the choice to the server."""

    capture_instance: str | None = None
    role_name: str | None = None
    supports_net_changes: bool | None = None
    index_name: str | None = None
    captured_column_list: tuple[str, ...] | None = None
    filegroup_name: str | None = None
    allow_partition_switch: bool | None = None


def enable_database(client: Client, database: Database) -> None:
    if edition := _EDITIONS_WITHOUT_CDC.get(database.engine_edition):
        raise UnsupportedError(f"{edition} has no CDC. It needs the Standard, Enterprise or Developer edition.")
    client.change(_for_database(client, database, "enable"))


def disable_database(client: Client, database: Database) -> None:
    client.change(_for_database(client, database, "disable"))


def enable_table(client: Client, table: TableName, settings: InstanceSettings) -> list[str]:
    """Returns warnings."""
    given = {name: value for name, value in asdict(settings).items() if value is not None or name == "role_name"}
    if settings.captured_column_list:
        given["captured_column_list"] = ", ".join(map(quote, settings.captured_column_list))
    call = Statement.call("sys.sp_cdc_enable_table", source_schema=table.schema, source_name=table.name, **given)
    messages = client.change(call).messages
    return [_AGENT_OFF] if is_reported_off(messages) else []


def disable_table(client: Client, table: TableName, capture_instance: str) -> None:
    names = {"source_schema": table.schema, "source_name": table.name, "capture_instance": capture_instance}
    client.change(Statement.call("sys.sp_cdc_disable_table", **names))


def max_text_repl_size(client: Client) -> int:
    """The most bytes that an application may write to a captured large column; -1 for no limit."""
    rows = client.rows(
        "SELECT CAST(value_in_use AS int) AS size FROM sys.configurations WHERE name = N'max text repl size (B)'"
    )
    return int(rows[0]["size"]) if rows else -1


def _for_database(client: Client, database: Database, verb: str) -> Statement:
    """Amazon RDS and Google Cloud SQL give no login sysadmin, and offer procedures of their own."""
    if not database.is_azure:
        (has,) = client.rows(
            "SELECT OBJECT_ID(N'msdb.dbo.rds_cdc_enable_db') AS rds, "
            "OBJECT_ID(N'msdb.dbo.gcloudsql_cdc_enable_db') AS gcloudsql"
        )
        for platform in has:
            if has[platform]:
                return Statement(f"EXEC msdb.dbo.{platform}_cdc_{verb}_db @name;", {"name": database.name})
    return Statement.call(f"sys.sp_cdc_{verb}_db")
