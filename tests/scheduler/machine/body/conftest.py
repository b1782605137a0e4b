import pytest

from headrace.testing import Engine


@pytest.fixture(params=[False, True], ids=["engine", "forgetful"])
def engine(app, request):
    with Engine(app, forgetful=request.param) as engine:
        yield engine


@pytest.fixture
def echo(app):
    return app.action(lambda value: value, name="echo")
