"""`manage.py headrace`, with real services and a real Postgres."""

import json

import pytest

import headrace as hr
from tests.support.fleet import HEADRACE
from tests.support.redis_server import RedisServer
from tests.support.waiting import eventually


@pytest.fixture
def client(redis_url, app_name):
    with hr.connect(redis_url, app=app_name) as client:
        yield client


def serve(site, *worker_options):
    site.serve("scheduler")
    site.serve("worker", "--processes", 1, "--threads", 1, *worker_options)


def result(client, name):
    return client.start(f"shop.tasks.{name}").result(60)


@pytest.mark.parametrize(
    "settings",
    [{"CONN_MAX_AGE": None}, pytest.param({"OPTIONS": {"pool": {"min_size": 2}}}, marks=pytest.mark.chaos)],
    ids=["persistent", "pooled"],
)
def test_no_attempt_fails_for_a_connection_that_broke_before_it(site, client, postgres_server, settings):
    site.database |= settings
    serve(site)
    for name in ("backend", "abackend", "backend_in_thread"):
        before = result(client, name)
        assert postgres_server.terminate_backends(site.database["NAME"])
        assert result(client, name) != before
    with pytest.raises(hr.RunFailed, match="terminating connection"):
        result(client, "lose_connection")
    assert result(client, "backend")
    result(client, "leave_transaction_open")
    assert result(client, "in_transaction") is False


@pytest.mark.chaos
def test_connections_last_as_long_as_the_settings_say(site, client, postgres_server):
    serve(site)
    for name in ("backend", "abackend"):
        assert result(client, name) != result(client, name)
    with postgres_server.connect() as admin:
        query = "SELECT count(*) FROM pg_stat_activity WHERE datname = %s", [site.database["NAME"]]
        eventually(lambda: admin.execute(*query).fetchone() == (0,))


@pytest.mark.chaos
def test_many_coroutines_share_a_few_connections(site, client):
    site.database["CONN_MAX_AGE"] = None
    serve(site)
    assert len(set(client.results(client.start_many("shop.tasks.abackend", [{}] * 300), 60))) <= 8


def test_a_plain_app_that_sets_django_up_gets_fresh_connections(site, tmp_path):
    site.variables = {"PYTHONPATH": site.folder, "DJANGO_SETTINGS_MODULE": "site_settings"}
    site.database["CONN_MAX_AGE"] = None
    script = """if True:
        import django, headrace as hr
        django.setup()
        from shop import tasks
        app = hr.App("plain")
        lose, backend = app.action(tasks.lose_connection.fn), app.action(tasks.backend.fn)
        with app.serve(threads=1) as client:
            run = client.start(lose)
            try:
                run.result()
            except hr.RunFailed:
                print(client.execute(backend) > 0)"""
    ran = site.python("-c", script)
    assert ran.stdout.splitlines()[-1:] == ["True"], ran.stderr


def test_a_task_goes_from_ready_to_running_to_successful(site, tmp_path):
    serve(site, "--queue", "mail,bulk")
    script = f"""if True:
        import pathlib, time
        from blog.jobs import wait_for
        result = wait_for.enqueue({str(tmp_path / "go")!r})
        for status in ("RUNNING", "SUCCESSFUL"):
            for _ in range(3000):
                result.refresh()
                if result.status == status:
                    break
                time.sleep(0.01)
            print(result.status, result.attempts, result.started_at is not None)
            pathlib.Path(result.args[0]).touch()"""
    ran = site.manage("shell", "-v", 0, "-c", script)
    assert ran.stdout.splitlines() == ["RUNNING 1 True", "SUCCESSFUL 1 True"], ran.stderr


@pytest.mark.parametrize("connected", [False, True])
def test_without_its_table_an_outage_is_raised_after_the_commit_and_says_so(site, tmp_path, connected):
    with RedisServer(tmp_path / "redis") as server:
        site.headrace["URL"] = server.url
        script = f"""if True:
            import os, signal, headrace as hr, headrace.store.connection
            from blog.jobs import add
            from django.db import transaction
            from headrace.django import app
            from shop.tasks import count, echo
            headrace.store.connection.PATIENCE_SECONDS = 0.1
            if {connected}:
                app.client.runs()
            os.kill({server.process.pid}, signal.SIGKILL)
            try:
                with transaction.atomic():
                    schedules = app.client.schedules
                    runs = [echo.start("a"), echo.start("b" * 2_000_000), schedules.trigger("nightly")]
                    add.enqueue(1), schedules.set("nightly", count, every=60), schedules.delete("nightly")
                    app.client.start_many(echo, [dict.fromkeys(echo.signature.required, "c")] * 200)
                    transaction.on_commit(lambda: print("committed"))
            except hr.HeadraceError as error:
                print(error.code, error.data["cause"])
                unsent = error.data["unsent"]
                assert [each["run"] for each in unsent[:3]] == [run.id for run in runs], unsent
                assert [each.get("flow") or each["schedule"] for each in unsent[1:]] == [
                    echo.name, "nightly", "django.tasks", "nightly", "nightly", *[echo.name] * 94
                ], unsent
                assert error.data["unsent_count"] == 206
                assert f"flow {{echo.name}} run {{runs[0].id}}" in str(error) and "and 201 more" in str(error)
                assert "no table headrace_unsent. Run `manage.py migrate`" in str(error)
            for run in runs:
                try:
                    run.result()
                except hr.HeadraceError as error:
                    print(error.code)"""
        ran = site.manage("shell", "-v", 0, "-c", script)
    told = ["committed", "unsent_after_commit store_unavailable", *["unsent_after_commit"] * 3]
    assert ran.stdout.splitlines() == told, ran.stderr


@pytest.mark.chaos
def test_a_first_start_connects_on_commit(site, client):
    serve(site)
    script = """if True:
        from django.db import transaction
        from shop.tasks import echo
        with transaction.atomic():
            run = echo.start("a" * 100_000)
        print(len(run.result(60)))"""
    ran = site.manage("shell", "-v", 0, "-c", script)
    assert ran.stdout == "100000\n", ran.stderr


def test_the_dashboard_needs_no_database_under_atomic_requests(site):
    site.database |= {"ATOMIC_REQUESTS": True, "NAME": "absent"}
    script = """if True:
        from django.conf import settings
        from django.test import Client
        settings.ALLOWED_HOSTS = ["testserver"]
        print(Client().get("/ops/jobs/healthz").status_code)"""
    ran = site.manage("shell", "-v", 0, "-c", script)
    assert ran.stdout == "200\n", ran.stderr


@pytest.mark.chaos
def test_a_cached_result_outlives_its_process(site):
    site.headrace.pop("URL")
    create = "from shop.models import *; Order.objects.create(customer=Customer.objects.create(name='ada'))"
    assert site.manage("migrate", "--run-syncdb").returncode == site.manage("shell", "-c", create).returncode == 0
    for _ in range(2):
        ran = site.manage("headrace", "run", "shop.tasks.report", "name=ada")
        assert json.loads(ran.stdout)[0] == 99, ran.stderr
    why = site.manage("headrace", "why", "last", "shop.tasks.report").stdout
    assert json.loads(site.manage("headrace", "status", "last", "--json").stdout)["nodes"][0]["cached"], (
        ran.stderr + why
    )


@pytest.mark.chaos
def test_the_command_takes_djangos_options_and_names_itself(site):
    assert "manage.py headrace worker" in site.manage("headrace", "worker", "--help").stdout
    started = site.manage("headrace", "start", "--settings", "site_settings", "blog.tasks.cleanup")
    listing = "from django.core.management import call_command; call_command('headrace', 'runs', '--json'); print('on')"
    listed = site.manage("shell", "-c", listing).stdout
    assert started.stdout.strip() in listed
    assert listed.endswith("on\n")


@pytest.mark.chaos
def test_a_bare_worker_serves_the_store_of_the_settings(site, client):
    site.variables = {"PYTHONPATH": site.folder, "DJANGO_SETTINGS_MODULE": "site_settings"}
    site.serve("scheduler")
    site.serve("worker", "-A", "headrace.django", "--processes", 1, program=HEADRACE)
    assert result(client, "backend")


@pytest.mark.chaos
def test_djangos_own_runner_keeps_tests_from_the_real_store(site):
    ran = site.manage("test", site.folder / "checks", "--pattern", "check_no_engine.py")
    assert (ran.returncode, "Ran 1 test" in ran.stderr) == (0, True), ran.stderr


def test_a_test_without_an_engine_starts_its_jobs_in_the_store_for_tests(site, app_name, tmp_path):
    site.headrace["TEST_URL"] = url = f"sqlite:///{tmp_path}/tests.db"
    script = "import django.test.utils as u, shop.tasks as t; u.setup_test_environment(); print(t.echo.start('a').id)"
    ran = site.manage("shell", "-v", 0, "-c", script)
    assert ran.returncode == 0, ran.stderr
    with hr.connect(url, app=app_name) as for_tests:
        assert for_tests.get(ran.stdout.strip()).status().state == "queued"


@pytest.mark.parametrize(("given", "complaint"), [({"BROKER": "x"}, "keys among URL"), ("redis://", "a dict")])
def test_wrong_settings_are_refused(site, given, complaint):
    site.headrace = given
    assert complaint in site.manage("check").stderr


def test_a_commit_in_an_action_waits_out_an_outage(site, tmp_path, app_name):
    with RedisServer(tmp_path / "redis", "--appendfsync", "always") as server:
        site.headrace["URL"], noticed = server.url, tmp_path / "noticed"
        serve(site)
        with hr.connect(server.url, app=app_name) as client:
            name = "shop.tasks.commit_in_an_outage"
            run = client.start(name, redis_pid=server.process.pid, noticed=str(noticed))
            eventually(noticed.exists, 60)
            server.restart()
            echoed, added = map(client.get, run.result(60))
            assert echoed.result(60) == "paid"
            added.result(60)
            assert added.status().state == "succeeded"


IN_A_TEST = """
import django.test.utils, headrace.dramatiq, shop.tasks
from django.core.management import call_command
from headrace.django import app

broker = headrace.dramatiq.Broker(app, app.configured_url)
app.client.runs()  # as a project may while it loads
django.test.utils.setup_test_environment()
assert app.client.connection.url == broker._connection.url == app._store_url(broker._url) == app.test_url
call_command("headrace", "start", "blog.tasks.cleanup")
with app.serve() as client:
    assert client.start(shop.tasks.keep, "x" * 100_000).result(20)
    assert len(client.runs()) == 2
    print(app.history, app.blobs)
"""


@pytest.mark.parametrize("has_own", [False, pytest.param(True, marks=pytest.mark.chaos)])
def test_a_test_reaches_no_store_history_or_blobs_of_the_project(site, app_name, tmp_path, has_own):
    own = {"TEST_HISTORY": f"sqlite:///{tmp_path}/tests-history.db", "TEST_BLOBS": (tmp_path / "tests-blobs").as_uri()}
    site.headrace |= {"TEST_URL": f"sqlite:///{tmp_path}/tests.db", "BLOBS": (tmp_path / "real-blobs").as_uri()}
    site.headrace |= own if has_own else {}
    site.variables = {"HEADRACE_HISTORY": (real := f"sqlite:///{tmp_path}/real.db")}
    site.variables["HEADRACE_URL"] = site.headrace["URL"]
    ran = site.manage("shell", "-v", 0, "-c", IN_A_TEST)
    assert ran.returncode == 0, ran.stderr
    assert ran.stdout.split()[-2:] == (list(own.values()) if has_own else ["None", "None"])
    assert [each.name for each in tmp_path.glob("*-blobs")] == ["tests-blobs"] * has_own
    assert (tmp_path / "tests-history.db").exists() == has_own
    with hr.connect(site.headrace["URL"], app=app_name, history=real) as project:
        assert not project.runs()


def test_a_command_in_a_test_is_refused_the_real_store(site):
    script = "import django.test.utils as u, django.core.management as m; u.setup_test_environment()"
    ran = site.manage("shell", "-c", f"{script}; m.call_command('headrace', 'runs')")
    assert "real_store_in_test" in ran.stderr
