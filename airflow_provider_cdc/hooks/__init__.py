"""Turn Airflow's connections and paths into a source client, a feed or a target."""

from airflow_provider_cdc.hooks.cdc import CdcHook

__all__ = ["CdcHook"]
