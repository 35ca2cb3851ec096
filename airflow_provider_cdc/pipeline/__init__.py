"""Extract, apply, verify and judge, without Airflow."""
