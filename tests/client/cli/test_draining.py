import signal

from headrace_scheduler.metrics import Metrics
from tests.support.fleet import HEADRACE, Process, load_app
from tests.support.waiting import eventually


def test_a_draining_worker_is_no_capacity(headrace, shop, redis_url, tmp_path, monkeypatch):
    monkeypatch.setenv("HEADRACE_URL", redis_url)
    where = ["-A", shop, "--url", redis_url, "--allow-volatile"]
    with (
        load_app(shop).connect(redis_url) as client,
        Process([*HEADRACE, "scheduler", *where], tmp_path, tmp_path / "scheduler.log"),
        Process([*HEADRACE, "worker", "--processes", 1, *where], tmp_path, tmp_path / "worker.log") as worker,
    ):
        failed = client.start("fragile", "redis://u:Pass77word@db/0")
        eventually(lambda: failed.done() and "attempt failed" in worker.log)
        assert ("no redis://***@db/0" in worker.log, "Pass77" in worker.log) == (True, False)
        slow = client.start("hold", "go")
        eventually((tmp_path / "go.began").exists)
        worker.send(signal.SIGTERM)
        eventually(lambda: "(draining)" in headrace("workers").out)
        late = client.start("add", 1)
        eventually(lambda: [wait.reason for wait in late.status().waiting] == ["action"])
        assert [queue["workers"] for queue in headrace("queues", "--json").json] == [0]
        doctor = headrace("doctor", "--allow-volatile")
        assert (doctor.code, "1 draining" in doctor.out) == (1, True)
        sample = Metrics(client.connection.store).registry.get_sample_value
        assert sample("headrace_queue_slots", {"queue": "default", "pool": "threads"}) is None
        assert sample("headrace_queue_workers_needed", {"queue": "default"}) == 1
        (tmp_path / "go").touch()
        assert (slow.result(20), worker.wait()) == ("held", 0)
