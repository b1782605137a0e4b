import pytest


@pytest.fixture
def code():
    return {"new": False}


@pytest.fixture
def deploy(engine, code):
    def deploy():
        code["new"] = True
        engine.restart()

    return deploy
