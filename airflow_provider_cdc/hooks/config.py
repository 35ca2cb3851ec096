"""The provider's section of Airflow's configuration."""

from airflow.providers.common.compat.sdk import conf

from airflow_provider_cdc.get_provider_info import OPTIONS, SECTION


def setting(name: str) -> int:
    # A fresh Airflow 2.11 home does not know a provider's defaults.
    return int(conf.getint(SECTION, name, fallback=OPTIONS[name][0]))
