"""The guide's blocks, each added to the file that it names in a new project."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

from tests.support.fleet import Process, environment
from tests.support.redis_server import free_port
from tests.support.waiting import eventually

GUIDE = (Path(__file__).parents[3] / "docs/django.md").read_text()


def test_a_new_project_that_follows_it_works(tmp_path):
    def python(*words):
        ran = subprocess.run([sys.executable, *words], cwd=tmp_path, env=environment(), capture_output=True, text=True)
        assert ran.returncode == 0, ran.stdout + ran.stderr
        return ran.stdout

    def append(name, code):
        with (tmp_path / name).open("a") as file:
            file.write(code)

    python("-m", "django", "startproject", "mysite", ".")
    python("manage.py", "startapp", "shop")
    append("mysite/settings.py", 'INSTALLED_APPS += ["shop"]\n')
    port = str(free_port())
    for name, code in re.findall(r'^```python title="(.*?)"\n(.*?)^```$', GUIDE, re.MULTILINE | re.DOTALL):
        append(name, code.replace("6399", f"{port}/3"))

    python("manage.py", "makemigrations", "shop")
    python("manage.py", "migrate")
    dev = [sys.executable, "manage.py", "headrace", "dev", "--port", free_port()]
    with Process([*dev, "--processes", 1], tmp_path, tmp_path / "dev.log") as process:
        eventually(lambda: "Serving" in process.log, timeout=60)
        assert "Welcome, ada" in python("manage.py", "headrace", "run", "shop.tasks.welcome", "name=ada")
    python("manage.py", "check")
    shutil.copy(Path(__file__).with_name("guide_faults.py"), tmp_path / "faults.py")
    pytest = "-m", "pytest", "--ds", "mysite.settings"
    assert "7 passed" in python(*pytest, "shop/tests.py", "faults.py", "-k", "not without_keys")

    tasks = tmp_path / "shop/tasks.py"
    tasks.write_text(re.sub(r", idempotency_key=.*\)", ")", tasks.read_text()))
    assert "1 passed" in python(*pytest, "faults.py", "-k", "without_keys")
