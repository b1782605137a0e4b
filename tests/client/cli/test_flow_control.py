"""Unique, debounced and batched jobs from outside the app's process: commands, and clients without its code."""

import asyncio

import pytest

import headrace as hr
from tests.support.fleet import load_app, own_app
from tests.support.stage import PATIENCE

JOBS = """
from datetime import date

import headrace as hr

app = hr.App("jobs")


@app.flow(unique=hr.Unique(lambda day: day.year))
def rebuild(day: date) -> str:
    return hr.wait_for("go", str)


@app.action(debounce=hr.Debounce(0.5))
def save(text: str) -> str:
    return text


@app.batch(size=3, wait=0.05)
def weekday(days: list[date]) -> list[int | Exception]:
    return [day.weekday() for day in days]


@app.action
def patient() -> int:
    if hr.context().attempt == 1:
        raise hr.RetryAfter(0.01)
    return hr.context().attempt


@app.flow(unique=hr.Unique(then="follow"), max_rounds=1)
def counting() -> object:
    return hr.wait_for("go"), hr.emit("one")
"""


@pytest.fixture
def shop(headrace, tmp_path, app_name, monkeypatch):
    file = own_app(JOBS, tmp_path, app_name)
    monkeypatch.setenv("HEADRACE_APP", str(file))
    return file


def test_commands_run_each_kind_of_job(headrace, either_store):
    assert headrace("run", "weekday", "days=2030-01-01", "--json").json == 1
    assert headrace("run", "patient", "--json").json == 2
    assert headrace("run", "save", "text=hello", "--json").json == "hello"


def test_commands_follow_a_start_to_the_run_that_serves_it(headrace, either_store, waiting_run):
    first, second = waiting_run("rebuild", "day=2030-01-01"), waiting_run("rebuild", "day=2030-06-01")
    assert headrace("status", second, "--json").json["id"] == first != second
    assert [run["id"] for run in headrace("runs", "--json").json] == [first]
    assert headrace("signal", second, "go", "done").code == 0
    assert headrace("result", first, "--json").json == headrace("result", second, "--json").json == "done"


def test_status_names_the_run_that_has_the_key(headrace, served, waiting_run):
    first, second = waiting_run("counting"), waiting_run("counting")
    assert f"for the run {first} to give up" in headrace("status", second).out


def test_an_async_client_without_the_code_is_served_alike(served, redis_url, app_name):
    async def work():
        async with hr.aconnect(redis_url, app=app_name) as client:
            drafts = await client.start_many("save", [{"text": text} for text in "abc"])
            days = [await client.start("weekday", f"2030-01-0{day}") for day in (1, 2, 3)]
            rebuilds = [await client.start("rebuild", f"2030-01-0{day}") for day in (1, 2)]
            await rebuilds[0].pause()
            await rebuilds[1].resume()
            await rebuilds[1].signal("go", "done")
            results = await client.results([*drafts, *days, *rebuilds], PATIENCE)
            return results, len({run.id for run in drafts + rebuilds})

    assert asyncio.run(work()) == (["c", "c", "c", 1, 2, 3, "done", "done"], 2)


def test_starts_need_no_scheduler(shop, redis_url):
    app = load_app(shop)
    with app.connect(redis_url) as client:
        drafts = [client.start("save", text) for text in "abc"]
        assert [run.status().state for run in drafts] == ["queued"] * 3
        with app.serve(redis_url):
            assert client.results(drafts, PATIENCE) == ["c"] * 3


def test_a_start_that_joined_reads_the_shared_stream(served):
    first = served.start("counting")
    first.pause()
    follower, joined = served.start("counting"), served.start("counting")
    items = joined.stream()
    joined.signal("go")
    follower.signal("go")
    first.cancel()
    assert [item.value for item in items] == ["one"]
