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
