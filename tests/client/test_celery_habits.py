"""What a Celery user writes by habit is refused with the right spelling."""

import sys

import pytest

import headrace as hr
from headrace.testing import Engine


@pytest.mark.parametrize(
    ("habit", "fix"),
    [
        (lambda app, work: app.task, "@app.action"),
        (lambda app, work: app.action(max_retries=3)(lambda: None), r"retry=hr\.Retry"),
        (lambda app, work: work.with_options(countdown=3), "delay="),
        (lambda app, work: work.with_options(delay=3)(), r"\.start\("),
        (lambda app, work: app.client.start(work.with_options(delay=3)), r"client\.with_options"),
        (lambda app, work: work.delay_on_commit(), r"work\.start\(.*waits for the commit"),
        (lambda app, work: work.apply_async_on_commit(), "waits for the commit"),
        (lambda app, work: work.s(), r"@app\.flow.*other\(work\("),
        (lambda app, work: work.si(), r"@app\.flow"),
        (lambda app, work: work.start().get(), r"result\(\)"),
    ],
)
def test_the_error_names_the_fix(habit, fix):
    app = hr.App("habits")
    work = app.action(lambda: None, name="work")
    with Engine(app), pytest.raises((AttributeError, TypeError, hr.HeadraceError), match=fix):
        habit(app, work)


def test_python_adds_no_guess_of_its_own_to_a_fix(capsys):
    app = hr.App("habits")
    with Engine(app) as engine, pytest.raises(AttributeError) as raised:
        _ = engine.start(app.action(lambda: 1, name="work")).state
    sys.__excepthook__(raised.type, raised.value, raised.tb)
    assert capsys.readouterr().err.endswith("Use `status().state`.\n")
