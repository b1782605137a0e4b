"""`check` and the failed runs that have moved to the history database."""

import sys

import pytest

import headrace as hr
from headrace.cli import archived_failures
from headrace_broker.history.copies import Query
from headrace_scheduler import retention
from headrace_scheduler.history import archiver
from tests.support.archived import left
from tests.support.fleet import load_app
from tests.support.waiting import eventually


def test_it_checks_the_newest_and_says_what_it_left_out(headrace, shop, redis_url, postgres_server, monkeypatch):
    database = postgres_server.new_database()
    monkeypatch.setattr(retention, "UNREAD_SECONDS", 0.05)
    monkeypatch.setattr(archiver, "_LOOK_SECONDS", 0.02)
    monkeypatch.setenv("HEADRACE_URL", redis_url)

    def edit(old, new):
        shop.write_text(shop.read_text().replace(old, new))
        sys.modules.pop(shop.stem, None)

    def fail(client, id):
        with pytest.raises(hr.RunFailed):
            client.with_options(run_id=id).start("mended", needs="glue").result(10)

    edit('")\n\n\n@dataclass', f'", history={postgres_server.url(database)!r}, retention=0.1)\n\n\n@dataclass')
    with load_app(shop).serve(redis_url) as client:
        for id in "abc":
            fail(client, id)
        left(client, *"abc")
    edit("retention=0.1", "retention=600")
    with load_app(shop).serve(redis_url) as client:
        fail(client, "stored")
        eventually(lambda: len([*client.connection.runs.archived(Query(["failed"]))]) == 4)
    edit('text + "!"', 'text + "?"')
    found = headrace("check", "--json").json
    assert [(each["fate"], each["runs"]) for each in found["if_retried"]] == [("drifted", ["stored", *"cba"])]
    assert found["unchecked_archived"] == 0

    monkeypatch.setattr(archived_failures, "MOST_CHECKED", 1)
    bounded = headrace("check")
    assert "2 failed runs of mended would, if retried, drift" in bounded.out
    assert "Didn't check 2 older failed runs in the history database, only the newest 1." in bounded.err

    with postgres_server.connect() as admin:
        admin.execute(f"ALTER DATABASE {database} ALLOW_CONNECTIONS false")
    away = headrace("check")
    assert (away.code, "1 failed run of mended" in away.out, "Couldn't check or count" in away.err) == (0, True, True)
    assert headrace("check", "--json").json["unchecked_archived"] is None
