"""Provider registration. Airflow reads it before its configuration exists, so it imports nothing from Airflow."""

from typing import Any

SECTION = "cdc"
OPTIONS = {
    "login_timeout": (30, "Seconds to wait for SQL Server to accept a login."),
    "query_timeout": (900, "Seconds to wait for a statement's next answer. 0 waits for ever."),
    "lock_timeout": (60, "Seconds that a statement waits for a lock."),
}


def get_provider_info() -> dict[str, Any]:
    options = {
        name: {"description": text, "version_added": None, "type": "integer", "example": None, "default": str(default)}
        for name, (default, text) in OPTIONS.items()
    }
    return {
        "package-name": "airflow-provider-cdc",
        "name": "SQL Server CDC",
        "description": "SQL Server Change Data Capture for Apache Airflow",
        "config": {
            SECTION: {"description": "Defaults for SQL Server CDC. hook_params overrides them.", "options": options}
        },
    }
