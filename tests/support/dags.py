"""Runs DAGs under real Airflow, in this process. Needs the ``airflow_db`` fixture."""

import inspect
import runpy
from pathlib import Path

DAGS = Path(__file__).parent.parent.parent / "dags"


def load_dag(file_name):
    return runpy.run_path(str(DAGS / file_name))["dag"]


def run_dag(dag, **options):
    """The state of each task after one run."""
    if "logical_date" in options and "execution_date" in inspect.signature(dag.test).parameters:  # Airflow 2
        options["execution_date"] = options.pop("logical_date")
    run = dag.test(**options)
    return {task.task_id: task.state for task in run.get_task_instances()}
