"""The keys that seal a history move with their app."""

from contextlib import closing

import pytest

import headrace as hr
from headrace_broker.copying.move import Move
from tests.support.archived import left, make_app


@pytest.mark.parametrize("server", ["redis_server", pytest.param("redis_cluster", marks=pytest.mark.chaos)])
def test_a_run_that_left_the_old_store_is_retried_in_the_new(app_name, sqlite_url, tmp_path, request, server):
    source, target = f"sqlite:///{tmp_path}/source.db", request.getfixturevalue(server).url
    shop = make_app(app_name, sqlite_url)
    shop.broken.add("send")
    with shop.app.serve(source) as client:
        run = client.start(shop.order, 7)
        with pytest.raises(hr.RunFailed):
            run.result(20)
        left(client, run.id)
    with closing(Move(app_name, source, target, print)) as move:
        move.run()
    shop.broken.clear()
    with shop.app.serve(target) as client:
        client.get(run.id).retry()
        assert (client.get(run.id).result(20), shop.paid) == ("100000 with 14", [7])
