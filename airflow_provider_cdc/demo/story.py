"""The demo's story. Airflow must be configured before this module is imported."""

import runpy
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TextIO

import duckdb
from airflow.utils.db import initdb
from tabulate import tabulate
from tenacity import Retrying, stop_after_delay, wait_fixed

from airflow_provider_cdc.demo import EXAMPLE_DAGS
from airflow_provider_cdc.feed import Feed
from airflow_provider_cdc.hooks import CdcHook

TABLE = "dbo.Employees"
COLUMNS = ["id", "name", "salary"]


class Story:
    def __init__(self, folder: Path, terminal: TextIO) -> None:
        self._folder, self._terminal = folder, terminal
        self._feed = Feed(folder / "feed")
        self._hook = CdcHook("shop")
        self._shown = 0

    def tell(self) -> None:
        initdb()
        with CdcHook("shop", database="master").connect() as client:
            client.rows("CREATE DATABASE shop")
        self._chapter(
            "1. A table of three employees. The first run enables CDC and takes a snapshot.",
            "CREATE TABLE Employees (id int PRIMARY KEY, name nvarchar(50), salary money)",
            "INSERT Employees VALUES (1, 'Ada', 5100), (2, 'Ben', 4200), (3, 'Cho', 4700)",
        )
        self._chapter(
            "2. Four changes net to three rows.",
            "INSERT Employees VALUES (4, 'Dev', 3900)",
            "DELETE Employees WHERE id = 2",
            "UPDATE Employees SET salary = 4800 WHERE id = 3",
            "UPDATE Employees SET salary = 4950 WHERE id = 3",
        )
        self._chapter("3. A new key is a delete and an insert.", "UPDATE Employees SET id = 10 WHERE id = 1")
        # Cleanup counts back from capture's newest entry, so with capture at rest it cannot pass the feed.
        self._hook.control_job("stop")
        self._chapter("4. Nothing has changed.")
        self._clean_up()
        self._verify()

    def _chapter(self, title: str, *statements: str) -> None:
        self._say(f"\n{title}")
        with self._hook.connect() as client:
            for statement in statements:
                self._say(f"   sql> {statement}")
                before = self._hook.is_cdc_enabled() and self._change_rows()
                client.rows(statement)
                if before is not False:
                    _wait_until(lambda: self._change_rows() > before)  # noqa: B023 - called at once
        self._run("extract_and_load.py")
        batches = self._feed.batches(TABLE, after=self._shown)
        for batch in batches:
            window = f"at {batch.to_lsn}" if batch.kind == "snapshot" else f"in ({batch.from_lsn}, {batch.to_lsn}]"
            self._say(f"   {batch.rows} {batch.kind} rows {window}")
            self._show(batch.to_arrow().select(["_cdc_op", *COLUMNS]).to_pylist())
            self._shown = batch.commit
        if not batches:
            self._say(f"   No rows. The watermark is {self._feed.watermark(TABLE)}")

    def _clean_up(self) -> None:
        self._say("\n5. The cleanup job runs, with one minute's retention, and reports cdc_cleanup_job_status events.")
        self._hook.configure_jobs(retention=1)
        self._hook.control_job("start", "cleanup")
        self._run("extract_and_load.py")
        _wait_until(lambda: len(self._hook.get_cleanup_events().records) >= 2)
        self._show(
            {
                "change rows deleted": event.change_table_delete_count,
                "mapping rows deleted": event.lsn_time_mapping_delete_count,
                "error": event.cleanup_error,
                "low watermark": event.low_water_mark,
            }
            for event in self._hook.get_cleanup_events().records[-2:]
        )
        self._hook.configure_jobs(retention=4320)
        self._hook.control_job("start")

    def _verify(self) -> None:
        self._say("\n6. CdcSyncTaskGroup applies the feed to DuckDB, and verifies the table against the source.")
        self._run("sync_to_duckdb.py")
        select = f"SELECT {', '.join(COLUMNS)} FROM {TABLE} ORDER BY id"
        with duckdb.connect(self._folder / "warehouse.duckdb") as warehouse, self._hook.connect() as client:
            target, source = warehouse.sql(select).arrow().read_all().to_pylist(), client.rows(select)
        self._show(target)
        if not source == target == self._feed.read_table(TABLE).sort_by("id").to_pylist():
            raise RuntimeError("the copies differ from the source")
        self._say(f"\nThe feed equals the source, and so does the DuckDB table: {len(source)} rows.")

    def _run(self, file_name: str) -> None:
        dag = runpy.run_path(str(EXAMPLE_DAGS / file_name))["dag"]
        if hasattr(dag, "sync_to_db"):  # Airflow 2 leaves that to its DAG processor, and needs it for asset aliases
            dag.sync_to_db()
        states = {task.task_id: task.state for task in dag.test().get_task_instances()}
        if failed := [task for task, state in states.items() if state != "success"]:
            raise RuntimeError(f"{', '.join(failed)} of {dag.dag_id} did not succeed")
        self._say(f"   Airflow ran {dag.dag_id}: {' > '.join(task.task_id for task in dag.topological_sort())}")

    def _change_rows(self) -> int:
        with self._hook.connect() as client:
            return int(client.rows("SELECT COUNT(*) AS n FROM cdc.dbo_Employees_CT")[0]["n"])

    def _show(self, rows: Iterable[Mapping[str, object]]) -> None:
        for line in tabulate(rows, headers="keys").splitlines():
            self._say(f"     {line}")

    def _say(self, text: str) -> None:
        print(text, file=self._terminal)


def _wait_until(condition: Callable[[], bool]) -> None:
    for attempt in Retrying(stop=stop_after_delay(60), wait=wait_fixed(0.05), reraise=True):
        with attempt:
            if not condition():
                raise TimeoutError("the simulator's jobs did not run")
