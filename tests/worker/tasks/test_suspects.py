import asyncio
import time
from contextlib import contextmanager

import pytest

from headrace_core.messages import Started
from tests.support.stand_in_scheduler import make_task


@pytest.mark.parametrize(("losses", "largest"), [(2, 20), pytest.param(4, 8, marks=pytest.mark.chaos), (5, 1)])
@pytest.mark.chaos
def test_suspects_run_in_groups_of_their_size_while_a_long_action_goes_on(app, gate, serve, scheduler, losses, largest):
    running, sizes = set(), []

    @contextmanager
    def counted():
        running.add(mine := object())
        yield
        sizes.append(len(running))
        running.remove(mine)

    @app.action
    async def awaits() -> None:
        with counted():
            await asyncio.sleep(0.5 if largest > 1 else 0.01)

    @app.action
    def blocks() -> None:
        with counted():
            time.sleep(0.5 if largest > 1 else 0.01)

    serve()
    scheduler.hear(scheduler.send("step", {"slow": True}), Started)
    for task in scheduler.put([make_task(name, losses=losses) for name in ["awaits"] * 17 + ["blocks"] * 3]):
        scheduler.result(task)
    assert largest // 2 < max(sizes) <= largest
