import pytest

from headrace_scheduler import retention
from headrace_scheduler.history import archiver, leaving


@pytest.fixture(autouse=True)
def brisk(monkeypatch):
    monkeypatch.setattr(retention, "UNREAD_SECONDS", 0.05)
    monkeypatch.setattr(archiver, "_LOOK_SECONDS", 0.02)
    monkeypatch.setattr(leaving, "_RESTORED_SECONDS", 0.2)
    for name in ("HEADRACE_URL", "HEADRACE_HISTORY", "HEADRACE_HISTORY_KEY"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(params=["postgres", "sqlite"])
def history_url(request, tmp_path):
    return request.getfixturevalue("postgres_url") if request.param == "postgres" else f"sqlite:///{tmp_path}/past.db"


@pytest.fixture
def sqlite_url(tmp_path):
    return f"sqlite:///{tmp_path}/past.db"
