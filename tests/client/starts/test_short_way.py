import pytest
from msgspec import structs

from headrace_core import names


@pytest.mark.parametrize(
    "options", [{}, {"priority": 3}, {"tenant": "acme", "weight": 2}, {"delay": 60, "tags": "a", "by": "ada"}]
)
def test_a_lone_start_stores_what_a_start_among_many_does(shop, store_url, options):
    with shop.app.connect(store_url) as client:
        starting = client.with_options(**options)
        runs = [starting.start(shop.double, 4), *starting.start_many(shop.double, [{"x": 4}])]
        lone, among = client.connection.runs.origins([run.id for run in runs])
    assert (names.is_express(lone.run), len(lone.secret)) == (names.is_express(among.run), len(among.secret))
    assert structs.replace(lone, run=among.run, secret=among.secret, order=among.order, streak=among.streak) == among
