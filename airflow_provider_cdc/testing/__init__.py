"""A SQL Server simulator for testing CDC pipelines. Needs the ``testing`` extra."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from airflow_provider_cdc.testing.contract import SqlError
    from airflow_provider_cdc.testing.simulator import Simulator

__all__ = ["Simulator", "SqlError"]


def __getattr__(name: str) -> object:
    # On first use only: pytest imports this package for its plugin, with or without the extra.
    if name not in __all__:
        raise AttributeError(name)
    try:
        from airflow_provider_cdc.testing import simulator
    except ModuleNotFoundError as error:
        error.add_note("The simulator needs: pip install 'airflow-provider-cdc[testing]'")
        raise
    return getattr(simulator, name)
