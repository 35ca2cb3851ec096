"""Runs DAGs under real Airflow, in this process. A whole DAG needs the ``airflow_db`` fixture."""

import inspect
import runpy
from pathlib import Path

DAGS = Path(__file__).parent.parent.parent / "dags"


def load_dag(file_name):
    return runpy.run_path(str(DAGS / file_name))["dag"]


def run_task(operator):
    """On any thread: Airflow 2's wrapper around ``execute`` works only on the one that imported it."""
    return inspect.unwrap(type(operator).execute)(operator, {})


def run_dag(dag, **options):
    """The state of each task after one run."""
    if "logical_date" in options and "execution_date" in inspect.signature(dag.test).parameters:  # Airflow 2
        options["execution_date"] = options.pop("logical_date")
    if hasattr(dag, "sync_to_db"):  # Airflow 2 leaves that to its DAG processor, and needs it for asset aliases
        dag.sync_to_db()
    run = dag.test(**options)
    return {task.task_id: task.state for task in run.get_task_instances()}
