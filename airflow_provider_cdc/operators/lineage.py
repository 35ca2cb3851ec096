"""OpenLineage datasets. Only the OpenLineage provider leads here, so it is no dependency."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from airflow.providers.common.compat.openlineage.facet import Dataset, SchemaDatasetFacet, SchemaDatasetFacetFields
from airflow.providers.openlineage.extractors import OperatorLineage

from airflow_provider_cdc.tables import TableName

if TYPE_CHECKING:
    from airflow_provider_cdc.feed import Feed
    from airflow_provider_cdc.feed.commit import TableState

    Lineage = OperatorLineage[Dataset, Any]

_PORTS = {"mssql": 1433, "postgres": 5432}


def extracted(connection: Any, feed: "Feed", tables: Iterable[str]) -> "Lineage":
    lineage: Lineage = OperatorLineage()
    states = feed.head().tables
    for state in map(states.__getitem__, tables):
        columns = [(column.name, column.declaration) for column in feed.log.layout(state.layout).columns]
        name = ".".join((state.origin.database, *TableName.parse(state.origin.table)))
        lineage.inputs.append(_dataset(_namespace(connection), name, columns))
        lineage.outputs.append(_in_feed(feed, state))
    return lineage


def applied(connection: Any, database: str | None, feed: "Feed", targets: dict[str, str]) -> "Lineage":
    lineage: Lineage = OperatorLineage()
    states = feed.head().tables
    for table, target in targets.items():
        source = _in_feed(feed, states[table])
        name = ".".join(filter(None, (database or connection.schema, *TableName.parse(target))))
        lineage.inputs.append(source)
        lineage.outputs.append(Dataset(namespace=_namespace(connection), name=name, facets=source.facets))
    return lineage


def _in_feed(feed: "Feed", state: "TableState") -> Dataset:
    url = feed.storage.url(state.folder)
    place = urlsplit(url)
    where = ("file", url) if feed.storage.is_local else (f"{place.scheme}://{place.netloc}", place.path.lstrip("/"))
    return _dataset(*where, [(field.name, str(field.type)) for field in feed.log.layout(state.layout).schema])


def _namespace(connection: Any) -> str:
    scheme = {"odbc": "mssql", "postgresql": "postgres"}.get(connection.conn_type, connection.conn_type)
    host, _, port = (connection.host or "").partition(",")
    return (
        f"{scheme}://{host}:{port or connection.port or _PORTS[scheme]}" if scheme in _PORTS else f"{scheme}://{host}"
    )


def _dataset(namespace: str, name: str, columns: Iterable[tuple[str, str]]) -> Dataset:
    fields = [SchemaDatasetFacetFields(name=column, type=kind) for column, kind in columns]
    return Dataset(namespace=namespace, name=name, facets={"schema": SchemaDatasetFacet(fields=fields)})
