"""Low watermarks, and the rows that are still below them."""

from collections.abc import Iterable
from datetime import timedelta

from airflow_provider_cdc.exceptions import ServerError
from airflow_provider_cdc.lsn import Lsn
from airflow_provider_cdc.sqlserver.catalog import CaptureInstance, optional_lsn
from airflow_provider_cdc.sqlserver.changes import Window, probe
from airflow_provider_cdc.sqlserver.client import Client
from airflow_provider_cdc.sqlserver.statement import Statement, Typed

_MARK_PASSED = 22957


def unfinished(client: Client, instances: Iterable[CaptureInstance]) -> list[str]:
    """The capture instances that hold rows below their low watermark. It costs one index seek each."""
    windows = [Window(i, Lsn(bytes(10)), i.start_lsn.previous()) for i in instances if i.start_lsn]
    return sorted(window.instance.name for window, rows in zip(windows, probe(client, windows), strict=True) if rows)


def mapping_table_id(client: Client) -> int:
    return int(client.rows("SELECT OBJECT_ID(N'cdc.lsn_time_mapping') AS id")[0]["id"])


def retention_mark(client: Client, retention: timedelta) -> Lsn | None:
    """The low watermark that the cleanup job would choose. It counts back from the newest entry, not from now."""
    (row,) = client.rows(
        "DECLARE @cut datetime = (SELECT DATEADD(minute, -CAST(@minutes AS int), MAX(tran_end_time)) "
        "FROM cdc.lsn_time_mapping); "
        "SELECT sys.fn_cdc_map_time_to_lsn(N'smallest greater than or equal', @cut) AS lsn",
        minutes=retention // timedelta(minutes=1),
    )
    return optional_lsn(row["lsn"])


def clean(client: Client, instance: str, mark: Lsn | None, threshold: int) -> list[str]:
    """
    Raise the low watermark to ``mark``, if one is given, and delete the rows below it.

    Returns the failures, which the server reports only as messages. Not every build has ``@fCleanupFailed``.
    """
    statement = Statement.call(
        "sys.sp_cdc_cleanup_change_table",
        capture_instance=instance,
        low_water_mark=mark or Typed(None, "binary(10)"),
        threshold=threshold,
    )
    try:
        return [message for message in client.change(statement).messages if "Could not delete" in message]
    except ServerError as error:
        if mark is None or error.number != _MARK_PASSED:
            raise
        return clean(client, instance, None, threshold)  # another cleanup has just gone further
