import gc
import weakref

import pytest

import headrace as hr
from tests.support.waiting import eventually


class HeavyError(Exception):
    pass


@pytest.mark.parametrize("name", ["plain", "awaited"])
def test_an_error_that_its_action_had_in_a_variable_is_freed_without_the_collector(app_name, redis_url, name):
    app, raised = hr.App(app_name), []

    @app.action
    def plain() -> None:
        error = HeavyError()
        raised.append(weakref.ref(error))
        raise error

    @app.action
    async def awaited() -> None:
        plain.fn()

    with app.serve(redis_url) as client:
        gc.disable()
        try:
            with pytest.raises(hr.RunFailed):
                client.execute(name)
            eventually(lambda: raised[0]() is None)
        finally:
            gc.enable()
