"""What the log of a failed task shows."""

import traceback

import pytest

from airflow_provider_cdc.exceptions import CdcNotEnabledError


def test_a_failure_logs_its_whole_message_in_short_lines_and_has_a_short_traceback(db, caplog):
    db.sql("CREATE TABLE t (id int PRIMARY KEY)")
    with pytest.raises(CdcNotEnabledError) as raised:
        db.extract()
    (logged,) = [record.getMessage() for record in caplog.records if record.levelname == "ERROR"]
    assert logged.split() == str(raised.value).split()
    assert max(map(len, logged.splitlines())) <= 100 < len(logged)
    assert "pipeline" not in "".join(traceback.format_exception(raised.value))
