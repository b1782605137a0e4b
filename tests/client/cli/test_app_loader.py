import subprocess
import sys

import pytest

from headrace.cli import cli
from tests.support.fleet import environment

ONE = "import headrace as hr\n{0} = hr.App('{0}')\n@{0}.action\ndef where() -> str:\n    return '{0} ' + __name__\n"


@pytest.fixture
def module(app_name):
    return app_name.replace("-", "_")


@pytest.mark.parametrize("path", ["{}.py", "./{}.py:first", "{}", "{}:first"])
def test_an_app_is_a_file_or_a_module_and_has_one_name_either_way(headrace, tmp_path, module, path):
    (tmp_path / f"{module}.py").write_text(ONE.format("first"))
    assert headrace("run", "-A", path.format(module), "where").out == f"first {module}\n"


def test_a_file_in_a_package_may_import_its_neighbours(headrace, tmp_path, module):
    (tmp_path / module).mkdir()
    (tmp_path / module / "__init__.py").write_text("NAME = 1")
    (tmp_path / module / "flows.py").write_text("from . import NAME\n" + ONE.format("first"))
    assert headrace("run", "-A", f"{module}/flows.py", "where").out == f"first {module}.flows\n"


def run_in(folder, files, path):
    """In a process of its own, since these leave packages with common names in `sys.modules`."""
    for name, source in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(source + "\n" + ONE.format("first") * name.endswith("jobs.py"))
    command = [sys.executable, "-P", "-m", "headrace.cli", "run", "-A", path, "where"]
    return subprocess.run(command, cwd=folder, env=environment(), capture_output=True, text=True, timeout=60)


@pytest.mark.parametrize(
    ("files", "name"),
    [
        ({"shop/jobs.py": "from .models import X", "shop/models.py": "X = 1"}, "shop.jobs"),
        ({"src/shop/jobs.py": "def later():\n    from . import models"}, "shop.jobs"),
        ({"my-shop/jobs.py": "from . import a\nimport b", "my-shop/a.py": "", "my-shop/b.py": ""}, "my-shop.jobs"),
        (
            {"co/shop/jobs.py": "from .a import X", "co/shop/a.py": "from ..b import X", "co/b.py": "X=1"},
            "co.shop.jobs",
        ),
        ({"co/shop/jobs.py": "from . import a", "co/shop/a.py": "", "co/__init__.py": ""}, "co.shop.jobs"),
        ({"shop/jobs.py": "from shop.models import X", "shop/models.py": "X = 1"}, "shop.jobs"),
        ({"shop/jobs.py": "import shop", "shop/shop.py": ""}, "jobs"),
        ({"email/jobs.py": "import email.message"}, "jobs"),
    ],
)
def test_a_folder_without_an_init_file_is_a_package_if_the_imports_say_so(tmp_path, files, name):
    ran = run_in(tmp_path, files, next(iter(files)))
    assert ran.stdout == f"first {name}\n", ran.stderr


@pytest.mark.parametrize("folder", ["email", "shop.v2"])
def test_a_folder_that_import_would_not_find_is_named(tmp_path, folder):
    ran = run_in(tmp_path, {f"{folder}/jobs.py": "from . import a", f"{folder}/a.py": ""}, f"{folder}/jobs.py")
    assert (ran.returncode, "Give the folder a" in ran.stderr) == (2, True)


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("x = 1\ndef broken(:\n", ["line 2", "def broken(:", "SyntaxError"]),
        ("import not_installed_anywhere", ["line 1", "No module named 'not_installed_anywhere'"]),
        ("import sys\nsys.exit(3)", ["line 2", "SystemExit"]),
        ("import headrace as hr\nhr.Retry(attempts=0)", ["line 2", "invalid_declaration"]),
        ("x = 1", ["has no app"]),
        (ONE.format("first") + ONE.format("second"), ["several apps", ".py:second"]),
    ],
)
def test_a_mistake_in_the_app_shows_only_its_own_lines(headrace, tmp_path, module, source, expected):
    (tmp_path / f"{module}.py").write_text(source)
    outcome = headrace("run", "-A", f"{module}.py", "where")
    assert outcome.code == 2
    assert [text for text in expected if text not in outcome.err] == []
    assert "app_loader.py" not in outcome.err


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["runs"], "No app was named"),
        (["runs", "-A", "absent.py"], "no file 'absent.py'"),
        (["runs", "-A", "absent.module"], "no module 'absent.module'"),
        (["runs", "-A", "json.py"], "already has a module called 'json'"),
        (["run", "--app-name", "shop", "total"], "needs the app's code"),
        (["runs", "--app-name", "shop", "--url", "http://:hunter2@localhost"], "invalid_url"),
        (["runs", "--app-name", "shop", "redis://:hunter2@localhost"], "unexpected extra argument"),
        (["worker", "-A", "app.py", "--max-memory", "lots"], "512MiB"),
        (["start", "total", "--delay", "soon"], "not a length of time"),
        (["sttaus"], "status"),
    ],
)
def test_bad_usage_exits_with_2_and_shows_no_password(headrace, tmp_path, words, expected):
    (tmp_path / "json.py").touch()
    outcome = headrace(*words)
    assert (outcome.code, outcome.out) == (2, "")
    assert expected in outcome.err
    assert "hunter2" not in outcome.err


def test_every_command_has_an_example_in_its_help(headrace):
    for name in (command.callback.__name__ for command in cli.registered_commands):
        assert f"    headrace {name} " in headrace(name, "--help").out


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "headrace.cli", "--help"]
    report = subprocess.run(command, capture_output=True, text=True, env=environment(), check=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in report.splitlines()}
    assert "typer" in imported
    assert not imported & {"rich", "redis", "pydantic", "structlog", "dramatiq", "jsonschema", "starlette"}
