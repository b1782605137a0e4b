import pytest

import headrace as hr
from headrace.runs import search
from tests.support.dashboard import Page, reached


@pytest.fixture(scope="module")
def failures(site):
    site.broken.update(["one", "two"])
    return [reached(site.client.start(*call), "failed") for call in (["say", "one"], ["bill"], ["delegate", "two"])]


def listed(site, **query):
    return site.http.get("/api/runs", params=query).json()


def test_failures_are_grouped_by_error_with_their_arguments_and_parents(site, failures):
    text = Page(site.http.get("/", params={"state": "failed"})).text
    assert text.index("3 ValueError latest in") < text.index("1 outcome_unknown latest in bill")
    assert ('text="one"' in text, f"child of {failures[2].id}" in text) == (True, True)
    assert [run["id"] for run in listed(site, error="outcome_unknown")["items"]] == [failures[1].id]


def test_a_search_by_error_says_if_it_stopped_early(site, failures, monkeypatch):
    assert not listed(site, error="ValueError")["stopped_early"]
    monkeypatch.setattr(search, "MOST_SCANNED", 2)
    assert "stopped early" in Page(site.http.get("/", params={"error": "ValueError"})).text


def test_runs_are_filtered_by_date(site, failures):
    first, middle, last = (run.status().ended for run in failures)
    since, until = first + (middle - first) / 2, middle + (last - middle) / 100
    found = listed(site, since=since.replace(tzinfo=None).isoformat(), until=until.isoformat())
    assert [run["id"] for run in found["items"]] == [failures[1].id]
    assert listed(site, since="yesterday")["error"]["code"] == "invalid_request"


def test_a_runs_page_tells_who_did_what(site):
    site.broken.add("told")
    run = reached(site.client.with_options(by="ada", note="<b>why</b>").start("say", "told"), "failed")
    site.http.post("/api/run/retry", params={"id": run.id})
    assert "Started by ada <b>why</b>" in Page(site.http.get("/run", params={"id": run.id})).text
    assert [(event.kind, bool(event.by)) for event in run.events()] == [("start", True), ("retry", True)]


def test_a_refused_request_is_not_told_as_its_authors_refusal(site):
    run = reached(site.client.start("say", "fine"), "succeeded")
    with pytest.raises(hr.HeadraceError, match="not_retryable"):
        site.client.with_options(by="hal").get(run.id).retry()
    assert "Retry by hal was refused" in Page(site.http.get("/run", params={"id": run.id})).text


def test_one_box_finds_a_run_by_its_id_or_its_text(site):
    run = reached(site.client.start("say", "Order 10042"), "succeeded")
    assert run.id in site.http.get("/find", params={"text": f" {run.id} "}, follow_redirects=False).headers["location"]
    assert run.id in site.http.get("/find", params={"text": "order 100"}, follow_redirects=True).text
    assert [each["id"] for each in listed(site, text="order 100")["items"]] == [run.id]
