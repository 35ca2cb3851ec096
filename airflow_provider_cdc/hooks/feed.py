"""Open a feed through Airflow's connections."""

import re

from airflow_provider_cdc.exceptions import ConfigurationError
from airflow_provider_cdc.feed import Feed
from airflow_provider_cdc.feed.storage import Location


def open_location(location: Location) -> Location:
    """A URL such as ``s3://aws@lake/cdc`` goes through Airflow's object storage, and so through its connections."""
    if not isinstance(location, str) or not re.match(r"\s*(?!file:|memory:)\w+://", location):
        return location
    from airflow.providers.common.compat.sdk import ObjectStoragePath

    try:
        path = ObjectStoragePath(location.strip())
        _ = path.fs
    except (ImportError, ValueError) as error:
        raise ConfigurationError(
            f"Cannot open the feed's storage: {error}. Check the URL, and install the provider for it, "
            "such as apache-airflow-providers-amazon[s3fs]."
        ) from None
    return path


def open_feed(location: "Feed | Location") -> Feed:
    return location if isinstance(location, Feed) else Feed(open_location(location))
