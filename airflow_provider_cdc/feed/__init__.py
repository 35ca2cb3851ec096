"""The feed: a folder of Parquet files and numbered commits that is both the output and the only state."""

from airflow_provider_cdc.feed.batch import Batch, Delta
from airflow_provider_cdc.feed.claims import Claim, ClaimedTable
from airflow_provider_cdc.feed.feed import Feed

__all__ = ["Batch", "Claim", "ClaimedTable", "Delta", "Feed"]
