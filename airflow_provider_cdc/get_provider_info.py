"""Provider registration. Airflow reads it before its configuration exists, so it imports nothing from Airflow."""

from typing import Any


def get_provider_info() -> dict[str, Any]:
    return {
        "package-name": "airflow-provider-cdc",
        "name": "SQL Server CDC",
        "description": "SQL Server Change Data Capture for Apache Airflow",
    }
