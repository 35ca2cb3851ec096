"""SQL Server Change Data Capture for Apache Airflow."""

__version__ = "0.1.0"
