"""Paging through `/api/runs` by cursor, while runs arrive, end and expire."""

from types import SimpleNamespace

import pytest

from headrace.store.reader import RunReader
from headrace_broker.batch import Batch
from headrace_core import names
from tests.support.dashboard import dashboard, reached, shop


@pytest.fixture
def site(redis_url, app_name, monkeypatch):
    monkeypatch.setattr("headrace.store.reader._SKEW_SECONDS", 0)
    app, broken = shop(app_name)
    with app.connect(redis_url) as client, dashboard(client) as http:
        yield SimpleNamespace(client=client, http=http, broken=broken, serve=lambda: app.serve(redis_url))


def pages(site, **query):
    """The ids of each page, which is fetched when it is asked for."""
    cursor = "start"
    while cursor:
        page = site.http.get("/api/runs", params={"cursor": cursor, "limit": 2, **query}).json()
        assert page["stopped_early"] is False
        yield [run["id"] for run in page["items"]]
        cursor = page["next_cursor"]


def rest(reading):
    return [run for page in reading for run in page]


def say(site, text):
    return reached(site.client.start("say", text), "succeeded").id


@pytest.mark.parametrize("query", [{}, {"state": "succeeded"}, {"text": "word"}], ids=str)
def test_runs_that_arrive_or_expire_shift_no_other(site, query):
    with site.serve():
        newest_first = [say(site, f"word {n}") for n in range(7)][::-1]
        reading = pages(site, **query)
        seen = next(reading)
        for _ in range(3):
            say(site, "a later word")
        seen += next(reading)
        expiry = Batch(drops=set(map(names.run_record, seen)))
        expiry.scores[names.runs_index("say", "succeeded")] = dict.fromkeys(expiry.drops)
        site.client.connection.store.write(expiry)
        assert seen + rest(reading) == newest_first


def test_runs_that_begin_to_wait_or_end_meanwhile_come_once(site):
    runs = [*site.client.start_many("say", [{"text": "hello"}] * 5), *site.client.start_many("paid", [{}] * 4)]
    reading = pages(site)
    seen = next(reading)
    with site.serve():
        for run in runs:
            reached(run, "succeeded" if run in runs[:5] else "waiting")
        seen += next(reading)
        for run in runs[5:]:
            run.signal("payment", 1)
            reached(run, "succeeded")
        assert sorted(seen + rest(reading)) == sorted(run.id for run in runs)


def test_unfinished_runs_come_first_and_runs_that_ended_together_are_told_apart(site):
    runs = site.client.start_many("fan", [{"count": 0}] * 9)
    with site.serve():
        ended = [reached(run, "succeeded").id for run in runs]
        waiting = reached(site.client.start("paid"), "waiting").id
        latest = say(site, "hello")
        seen = rest(pages(site))
    assert seen[:2] == [waiting, latest]
    assert sorted(seen[2:]) == sorted(ended)


def test_a_run_that_is_retried_before_its_turn_is_not_missed(site):
    with site.serve():
        site.broken.add("oops")
        failed = reached(site.client.start("say", "oops"), "failed")
        others = [say(site, "hello") for _ in range(4)]
        reading = pages(site)
        seen = next(reading)
        site.broken.clear()
        failed.retry()
        reached(failed, "succeeded")
        assert seen + rest(reading) == [*others[::-1], failed.id]


@pytest.fixture
def index_reads(site, monkeypatch):
    """Gains an item whenever the unfinished runs' indexes are read."""
    reads, newest = [], RunReader.newest

    def counted(reader, flows, states, *rest):
        reads.extend(state for state in states if state == "queued")
        return newest(reader, flows, states, *rest)

    monkeypatch.setattr(RunReader, "newest", counted)
    return reads


def test_a_backlog_is_read_once_for_all_its_pages(site, index_reads):
    ids = sorted((run.id for run in site.client.start_many("say", [{"text": "hello"}] * 9)), reverse=True)
    assert rest(pages(site)) == ids
    assert len(index_reads) == 1


@pytest.mark.parametrize(("bound", "most"), [("_MOST_READINGS", 1), ("_MOST_IDS", 3)])
def test_a_reading_that_was_forgotten_goes_on_from_its_cursor(site, index_reads, monkeypatch, bound, most):
    monkeypatch.setattr(f"headrace.runs.cursors.{bound}", most)
    ids = sorted((run.id for run in site.client.start_many("say", [{"text": "hello"}] * 5)), reverse=True)
    in_turns = list(zip(pages(site), pages(site), strict=True))
    assert [rest(reading) for reading in zip(*in_turns, strict=True)] == [ids, ids]
    assert len(index_reads) > 2


@pytest.mark.parametrize("query", ["cursor=", "cursor=7", "cursor=é", "cursor=WzFlMzAwXQ", "cursor=start&offset=2"])
def test_a_bad_cursor_is_refused(site, query):
    response = site.http.get(f"/api/runs?{query}")
    assert (response.status_code, response.json()["error"]["code"]) == (400, "invalid_request")
    assert "`cursor`" in response.json()["error"]["message"]
