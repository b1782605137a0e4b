import pytest

from headrace.testing import Engine
from tests.support.files import Tools, fill, listing


class Bench(Tools):
    """Runs flow bodies on an engine, with `folder` as their workspace."""

    def __init__(self, root, forgetful, **options):
        super().__init__(**options)
        self.folder, self.out, self._forgetful = root / "work", root / "out", forgetful
        self.folder.mkdir(exist_ok=True)
        self.engine = None

    def start(self, flow, files=(), **arguments):
        fill(self.folder, dict(files))
        if self.engine is None:
            self.engine = Engine(self.app, forgetful=self._forgetful)
        return self.engine.with_options(workspace=self.folder).start(flow, **arguments)

    def run(self, body, files=(), **options):
        return self.start(self.app.flow(name="main", **options)(lambda: body()), files)

    def output(self, run):
        run.download(self.out)
        return listing(self.out)


@pytest.fixture(params=["steady", "forgetful"])
def make_bench(request, tmp_path):
    """Each test runs a second time with a scheduler that loads the run from the store for every step."""
    return lambda **options: Bench(tmp_path, request.param == "forgetful", **options)


@pytest.fixture
def bench(make_bench):
    return make_bench()


@pytest.fixture
def steady(tmp_path):
    """For what the scheduler has no part in."""
    return Bench(tmp_path, forgetful=False)
