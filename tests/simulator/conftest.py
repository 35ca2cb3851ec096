import pytest


@pytest.fixture(autouse=True)
def unrecorded(monkeypatch):
    """Only what the provider sends goes to the T-SQL parser. These tests send wrong statements on purpose."""
    monkeypatch.delenv("CDC_SIMULATOR_STATEMENTS", raising=False)
