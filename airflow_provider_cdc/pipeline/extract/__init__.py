"""From the source into a feed."""

from airflow_provider_cdc.pipeline.extract.report import Report
from airflow_provider_cdc.pipeline.extract.run import Extraction
from airflow_provider_cdc.pipeline.extract.settings import Settings

__all__ = ["Extraction", "Report", "Settings"]
