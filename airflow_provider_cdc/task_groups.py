"""The whole pipeline in one call."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from airflow.providers.common.compat.sdk import TaskGroup

from airflow_provider_cdc.exceptions import ConfigurationError
from airflow_provider_cdc.operators import CdcApplyOperator, CdcEnableOperator, CdcExtractOperator, CdcVerifyOperator
from airflow_provider_cdc.operators.groups import AssignGroupsOperator, ExtractShareOperator, OutcomeOperator
from airflow_provider_cdc.sensors import CdcCleanupSensor
from airflow_provider_cdc.tables import Tables

if TYPE_CHECKING:
    from airflow_provider_cdc.feed.storage import Location

Arguments = Mapping[str, Any]


class CdcSyncTaskGroup(TaskGroup):
    """
    Keep tables in a target equal to the source's: extract, then apply.

    Apply runs even when extract has failed for a table, and the group's last task, ``done``, then fails the run.
    Arguments are templated where the operator that takes them is. Further keywords go to ``TaskGroup``.

    :param tables: Names, patterns or :class:`~airflow_provider_cdc.tables.Table`.
    :param feed: A folder that every worker sees, or a URL such as ``s3://aws@lake/cdc/shop``.
    :param target_conn_id: A ``postgres``, ``duckdb``, ``mssql`` or ``odbc`` connection.
    :param mssql_conn_id: The source. It, ``database``, ``driver`` and ``hook_params`` go to every task that connects.
    :param exclude_tables: Names or patterns to leave out.
    :param mode: See ``CdcExtractOperator``. By default ``"all"`` for the history strategy, else ``"net"``.
    :param on_gap: See ``CdcExtractOperator``.
    :param strategy: See ``CdcApplyOperator``, as for ``target_schema`` and ``target_hook_params``.
    :param groups: Spread the tables over this many mapped tasks, each with a feed of its own inside ``feed``.
    :param enable: First enable CDC where it is not yet. True, or arguments for ``CdcEnableOperator``.
    :param wait_for_cleanup: Extract once no cleanup is running. True, or arguments for ``CdcCleanupSensor``.
    :param verify: Afterwards compare the target with the source. True, or arguments for ``CdcVerifyOperator``.
    :param extract_args: Further arguments for ``CdcExtractOperator``.
    :param apply_args: Further arguments for ``CdcApplyOperator``.
    """

    def __init__(
        self,
        group_id: str = "cdc_sync",
        *,
        tables: Tables,
        feed: "Location",
        target_conn_id: str,
        mssql_conn_id: str = "mssql_default",
        database: str | None = None,
        driver: str | None = None,
        hook_params: Arguments | None = None,
        exclude_tables: Tables | None = None,
        mode: str | None = None,
        on_gap: str = "fail",
        strategy: str = "mirror",
        target_schema: str | None = None,
        target_hook_params: Arguments | None = None,
        groups: int | str | None = None,
        enable: bool | Arguments = False,
        wait_for_cleanup: bool | Arguments = False,
        verify: bool | Arguments = False,
        extract_args: Arguments | None = None,
        apply_args: Arguments | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(group_id=group_id, **kwargs)
        source = {"mssql_conn_id": mssql_conn_id, "database": database, "driver": driver, "hook_params": hook_params}
        chosen = {**source, "tables": tables, "exclude_tables": exclude_tables}
        target = {
            "target_conn_id": target_conn_id,
            "target_schema": target_schema,
            "target_hook_params": target_hook_params,
        }
        reading = {"mode": mode or ("all" if strategy.strip().lower() == "history" else "net"), "on_gap": on_gap}
        # Unlike all_done, this leaves the task skipped when the group is.
        writing = {"strategy": strategy, "trigger_rule": "none_skipped"}
        first: list[Any] = []
        tasks: list[Any] = []

        def sync(feed: Any, share: Any = None) -> None:
            kind, part = (CdcExtractOperator, {}) if share is None else (ExtractShareOperator, {"share": share})
            own = {"feed": feed}
            extract = _task(kind, "extract", chosen, own, part, reading, extract_args)
            apply = _task(CdcApplyOperator, "apply", target, own, writing, apply_args)
            checks = [_task(CdcVerifyOperator, "verify", source, target, own, verify)] if _asked(verify) else []
            extract >> apply
            for check in checks:
                [extract, apply] >> check
            tasks.extend([extract, apply, *checks])

        with self.dag, self:
            if _asked(enable):
                first.append(_task(CdcEnableOperator, "enable", chosen, enable))
            if _asked(wait_for_cleanup):
                gate = {"until": "idle", "mode": "reschedule"}
                first.append(_task(CdcCleanupSensor, "wait_for_cleanup", source, gate, wait_for_cleanup))
            if groups is None:
                sync(feed)
            else:
                from airflow.providers.common.compat.sdk import task_group  # it loads all of Airflow's decorators

                first.append(_task(AssignGroupsOperator, "assign_groups", chosen, {"feed": feed, "groups": groups}))
                task_group(group_id="group")(sync).expand_kwargs(first[-1].output)
            for earlier, later in zip(first, [*first[1:], tasks[0]], strict=False):
                earlier >> later
            tasks >> OutcomeOperator(task_id="done")


def _asked(option: bool | Arguments) -> bool:
    if not isinstance(option, bool | Mapping):
        raise ConfigurationError(f"{option!r} must be True, False or a dict, since it decides which tasks the DAG has.")
    return option is not False


def _task(kind: type, task_id: str, *arguments: Arguments | bool | None) -> Any:
    merged = {name: value for each in arguments if isinstance(each, Mapping) for name, value in each.items()}
    return kind(**{"task_id": task_id, **merged})
