"""The Django example, served for real: Postgres, Redis, a scheduler, a worker and the web server."""

import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx

from tests.support.fleet import Process, environment
from tests.support.redis_server import RedisServer, free_port
from tests.support.waiting import eventually

MANAGE = [sys.executable, Path(__file__).parents[2] / "examples/django_site/manage.py"]


def test_it_mails_after_commit_shows_progress_and_outlives_its_connections(postgres_server, tmp_path):
    database, port = postgres_server.new_database(), free_port()

    def mail():
        return "".join(file.read_text() for file in tmp_path.glob(".headrace/mail/*"))

    def is_up():
        with suppress(httpx.TransportError):
            return web.get("/").is_success

    def post(path, **form):
        return web.post(path, data=form | {"csrfmiddlewaretoken": web.cookies["csrftoken"]})

    with ExitStack() as stack:
        redis = stack.enter_context(RedisServer(tmp_path / "redis"))
        variables = {"DATABASE_URL": postgres_server.url(database), "HEADRACE_URL": redis.url}
        subprocess.run([*MANAGE, "migrate"], env=environment(variables), check=True, capture_output=True)
        for name, words in {
            "scheduler": ["headrace", "scheduler"],
            "worker": ["headrace", "worker", "--processes", 1, "--threads", 1],
            "web": ["runserver", "--noreload", f"127.0.0.1:{port}"],
        }.items():
            stack.enter_context(Process([*MANAGE, *words], tmp_path, tmp_path / f"{name}.log", variables))
        web = stack.enter_context(httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=30))
        eventually(is_up, timeout=60)

        statuses = [post("/subscribe/", email=f"{name}@example.com").status_code for name in ("ada", "ada", "bob")]
        assert statuses == [302, 409, 302]
        eventually(lambda: "To: bob@example.com" in mail(), timeout=60)

        for subject in ("Before", "After"):
            page = post("/publish/", subject=subject).headers["Location"]
            eventually(lambda page=page: "2 of 2 sent: succeeded" in web.get(page).text)
            assert mail().count(f"Subject: {subject}") == 2
            assert postgres_server.terminate_backends(database) >= 2

        assert mail().count("Subject: Welcome") == 2
        assert web.get("/jobs/").headers["Location"] == "/admin/login/?next=/jobs/"
