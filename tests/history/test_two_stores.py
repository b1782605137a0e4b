"""Two stores have an app of one name, and both name one history database."""

from headrace.cli.findings import store as store_findings
from tests.support.archived import in_store, left, make_app, sql
from tests.support.waiting import eventually


def test_only_the_first_store_writes_until_it_is_replaced(app_name, redis_url, history_url, tmp_path, caplog):
    def archived():
        return sql(history_url, f"SELECT run FROM headrace_runs WHERE app = '{app_name}'")

    production = make_app(app_name, history_url)
    with production.app.serve(redis_url) as client:
        kept = left(client, client.start(production.echo, "kept").id).id
    laptop = make_app(app_name, history_url, history_retention=0.2)
    with laptop.app.serve(f"sqlite:///{tmp_path}/laptop.db") as client:
        run = client.start(laptop.echo, "tried")
        run.result(20)
        eventually(lambda: "belongs to another store" in caplog.text)
        (problem,) = (each.detail for each in store_findings.history(client.connection) if each.level == "problem")
        assert in_store(client, run.id)
    assert archived() == [(kept,)]

    sql(history_url, problem[problem.index("DELETE FROM") :])
    with make_app(app_name, history_url).app.serve(f"sqlite:///{tmp_path}/laptop.db") as client:
        assert left(client, run.id).result(5) == "tried"
        assert client.get(kept).result(5) == "kept"


def test_an_empty_store_takes_over_from_a_silent_one_at_its_address(app_name, history_url, tmp_path, caplog):
    shop, url = make_app(app_name, history_url), f"sqlite:///{tmp_path}/store/runs.db"
    (tmp_path / "store").mkdir()
    with shop.app.serve(url) as client:
        kept = left(client, client.start(shop.echo, "kept").id).id
    for file in (tmp_path / "store").iterdir():
        file.unlink()
    with shop.app.serve(url) as client:
        run = client.start(shop.echo, "new")
        eventually(lambda: "it takes over within a minute" in caplog.text)
        assert in_store(client, run.id)
        sql(history_url, f"UPDATE headrace_stores SET seen = '2020-01-01 00:00:00.000000' WHERE app = '{app_name}'")
        assert [left(client, run.id).result(5), client.get(kept).result(5)] == ["new", "kept"]
