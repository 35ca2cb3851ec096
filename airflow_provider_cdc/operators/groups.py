"""The tasks that only CdcSyncTaskGroup uses."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from airflow.providers.common.compat.sdk import BaseOperator

from airflow_provider_cdc.arguments import as_int
from airflow_provider_cdc.operators.base import SourceOperator
from airflow_provider_cdc.operators.extract import CdcExtractOperator
from airflow_provider_cdc.tables import Tables, as_tables

if TYPE_CHECKING:
    from airflow.providers.common.compat.sdk import Context

    from airflow_provider_cdc.feed.storage import Location
    from airflow_provider_cdc.pipeline.extract import Settings


class AssignGroupsOperator(SourceOperator):
    """Returns the ``feed`` and ``share`` of each group that has tables. All arguments are templated."""

    template_fields: Sequence[str] = (*SourceOperator.template_fields, "tables", "exclude_tables", "feed", "groups")

    def __init__(
        self, *, tables: Tables, exclude_tables: Tables | None, feed: "Location", groups: int | str, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.tables = tables
        self.exclude_tables = exclude_tables
        self.feed = feed
        self.groups = groups

    def perform(self, context: "Context") -> list[dict[str, Any]]:
        from airflow_provider_cdc.hooks.feed import open_feed
        from airflow_provider_cdc.pipeline.groups import assign, group_folders

        count, root = as_int("groups", self.groups, maximum=1000), str(self.feed).strip().rstrip("/")
        heads = {
            group: head
            for group in group_folders(open_feed(self.feed))
            if (head := open_feed(f"{root}/{group}").log.head())
        }
        with self.hook.connect() as client:
            groups = assign(client, as_tables(self.tables), as_tables(self.exclude_tables), heads, count)
        for group, tables in groups.items():
            self.log.info("%s: %s", group, ", ".join(tables))
        return [{"feed": f"{root}/{group}", "share": tables} for group, tables in groups.items()]


class ExtractShareOperator(CdcExtractOperator):
    """Extracts those of ``tables`` that ``share`` names, so that patterns and options mean what they do in one feed."""

    template_fields: Sequence[str] = (*CdcExtractOperator.template_fields, "share")

    def __init__(self, *, share: Sequence[str], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.share = share

    def _settings(self) -> "Settings":
        return replace(super()._settings(), share=frozenset(self.share))


class OutcomeOperator(BaseOperator):
    """Does nothing. Its state, which follows from its upstream tasks', stands for the whole group."""

    inherits_from_empty_operator = True  # the scheduler settles it without a worker

    def execute(self, context: "Context") -> None:
        pass
