"""An app whose actions do to files whatever a test says, and folders as dicts."""

import re
import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest

import headrace as hr


def fill(folder, files):
    for path, text in files.items():
        place = Path(folder, path)
        place.parent.mkdir(parents=True, exist_ok=True)
        place.write_text(text)
    return folder


def listing(folder):
    return {str(place.relative_to(folder)): place.read_text() for place in Path(folder).rglob("*") if place.is_file()}


class Tools:
    """`options` go to each action."""

    def __init__(self, name="files", **options):
        self.app = app = hr.App(name)

        @app.action(**options)
        def edit(write: dict[str, str], delete: list[str]) -> dict[str, str]:
            """Gives what it found."""
            folder = hr.context().workspace
            found = listing(folder)
            for place in (folder / path for path in delete):
                shutil.rmtree(place) if place.is_dir() else place.unlink(missing_ok=True)
            fill(folder, write)
            return found

        @app.action(**options)
        def append(path: str, text: str) -> str:
            with (hr.context().workspace / path).open("a") as file:
                file.write(text)
            return text

        @app.action
        def fail() -> None:
            raise ValueError("no")

        self.edit, self.append, self.fail = edit, append, fail

    def write(self, files, delete=(), **options):
        return self.edit.options(**{"writes": list(files), **options})(files, list(delete))

    def remove(self, *paths, **options):
        return self.write({}, paths, removes=paths, **options)

    def read(self, *entries):
        return self.write({}, reads=entries or hr.Glob("**"))

    def add(self, text, path="log", **options):
        return self.append.options(reads=path, writes=path, **options)(path, text)


def failure_of(run):
    with pytest.raises(hr.RunFailed) as caught:
        run.result()
    return caught.value.failure


@contextmanager
def refused(code, naming):
    with pytest.raises(hr.HeadraceError, match=re.escape(naming)) as caught:
        yield
    assert caught.value.code == code
