"""Backfills whose runs have left the store."""

from datetime import date

import pytest

import headrace as hr
from headrace.cli.exit_codes import exit_code
from tests.support.archived import left, make_app


def test_archived_runs_are_counted_and_an_outage_hides_no_start(app_name, redis_url, postgres_server):
    database = postgres_server.new_database()
    shop = make_app(app_name, postgres_server.url(database))

    @shop.app.action
    def yearly() -> float:
        return 1 / (hr.context().tick.year - 2020)

    def backfill(year, **options):
        return [run.id for run in client.schedules.backfill("y", date(2020, 1, 1), date(year, 1, 1), **options)]

    with shop.app.serve(redis_url) as client, postgres_server.connect() as admin:
        client.schedules.set("y", yearly, cron="0 8 1 1 *")
        left(client, *(old := backfill(2021)))
        (status,) = client.schedules.get("y").backfills
        assert (status.state, status.runs) == ("finished", {"succeeded": 1, "failed": 1})
        admin.execute(f"ALTER DATABASE {database} ALLOW_CONNECTIONS false")
        postgres_server.terminate_backends(database)
        with pytest.raises(hr.HeadraceError, match="history_unavailable") as refused:
            backfill(2023, repeat=True)
        assert (exit_code(refused.value), len(client.schedules.get("y").backfills)) == (1, 1)
        assert backfill(2022) == [*old, "y@2022-01-01T08:00:00Z"]
