import pytest

from tests.support.projects import Projects


@pytest.fixture
def projects(tmp_path):
    projects = Projects(tmp_path)
    yield projects
    projects.unload()
