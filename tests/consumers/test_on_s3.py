import json

from airflow.providers.common.compat.sdk import ObjectStoragePath

from airflow_provider_cdc.feed import Feed, admin
from airflow_provider_cdc.feed.claims import ack, claim
from airflow_provider_cdc.feed.prune import prune
from airflow_provider_cdc.operators import CdcExportOperator, CdcVerifyOperator
from tests.feed.test_object_storage import endpoint, url  # noqa: F401


def test_claim_prune_verify_export_and_forget_work_on_s3(db, url):  # noqa: F811
    db.start(rows="(1, 'a'), (2, 'b')", feed=url)
    db.change("DELETE t WHERE id = 2")
    db.extract(feed=url)
    feed = Feed(ObjectStoragePath(url))
    assert claim(feed, "lake", "run").tables["dbo.t"].to_arrow()["id"].to_pylist() == [1]
    assert ack(feed, "lake", "run") == ["dbo.t"]
    assert prune(feed)["dbo.t"].files_removed == 2
    assert len([name for name in feed.storage.fs.find(feed.storage.root) if name.endswith(".parquet")]) == 1
    assert db.run(CdcVerifyOperator, feed=url)["rows"] == 1

    for _ in range(2):
        db.run(CdcExportOperator, tables="t", path=f"{url}/audit", start="earliest", end="latest", format="jsonl")
    assert feed.storage.names("audit") == ["dbo.t.jsonl"]
    assert json.loads(feed.storage.read("audit/dbo.t.jsonl"))["_cdc_op"] == "delete"
    admin.forget(feed, "t")
    assert feed.storage.names("data") == []
