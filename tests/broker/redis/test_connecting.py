import socket
import tempfile
import threading

import pytest

from headrace_broker.batch import Batch, Creation, Recall, Report
from headrace_broker.opening import open_store
from tests.broker.stores import LONG, consuming, drain, refused, serving, tasks, waiting
from tests.support.redis_server import RedisServer, free_port, tls_settings
from tests.support.waiting import eventually

OWN_PREFIX = ["~headrace:{app}:*", "&headrace:{app}:*"]


def use_and_delete_everything(store):
    consumer, claimer, subscription = consuming(store, "0", "1"), serving(store, "a", "b"), store.subscribe("c")
    for waiter, wait in [
        (consumer, waiting(consumer.exchange, None, 9, LONG)),
        (claimer, waiting(claimer.claim, 1, LONG)),
    ]:
        waiter.wake()
        wait.result()
    store.reserve_blobs(["d", "never stored"], 0)
    store.put_blob("d", [b"1", b"2"])
    store.create([Creation("r", b"m", "0", "runs")], {"r": ["d"]})
    store.write(tasks(b"1", b"3", subqueue="a"))
    store.write(tasks(b"2", subqueue="b"))
    assert claimer.claim(2, LONG) == [b"1", b"2"]
    store.write(Batch(recalls=[Recall("a", task, "1", b"m", abort=True) for task in (b"1", b"3")], notices={"c": b"n"}))
    assert store.report("worker", [Report(b"1", "0", b"m"), Report(b"2", "1", b"m")], confirm=True) == [True, True]
    assert (drain(consumer), subscription.receive(LONG)) == ([b"m"] * 4, [b"n"])
    consumer.exchange(Batch(drops={"r"}, scores={"runs": {"r": None}}, released_owners={"r"}), 9, 0.001)
    assert sorted(store.sweep_blobs(0, 9)) == ["d", "never stored"]
    for opened in (consumer, claimer, subscription):
        opened.close()
    for member in store.members():
        store.renew(member.id, 0)
        store.leave(member.id)


def as_user(server, *rules):
    server.client().execute_command("ACL", "SETUSER", "ann", "on", ">p@ss/word", *rules)
    return open_store(f"redis://ann:p%40ss%2Fword@127.0.0.1:{server.port}", "app")


def test_only_the_format_is_left_after_everything_is_deleted(server):
    use_and_delete_everything(open_store(server.url, "app"))
    assert server.client().keys() == [b"headrace:{app}:format"]


def test_a_user_limited_to_the_prefix_can_do_everything(server):
    store = as_user(server, *OWN_PREFIX, "+@all", "-@dangerous", "-scan", "+info")
    use_and_delete_everything(store)
    assert store.health().hazards == ()
    assert store.address == server.url


@pytest.mark.parametrize(
    "rules", [["~other:*", "&*", "+@all"], ["~*", "+@all"], ["~*", "&*", "+@all", "-xadd"], ["~*", "&*", "+@read"]]
)
def test_missing_rights_are_refused_on_opening(server, rules):
    with refused("store_unavailable", "lacks ACL rights"):
        as_user(server, *rules)


def test_health_says_so_when_it_may_not_look(server):
    health = as_user(server, *OWN_PREFIX, "+@all", "-info").health()
    assert health.used_bytes is None
    assert "+info" in health.hazards[0]


def test_a_wrong_or_missing_password_is_named_as_the_cause(tmp_path):
    with RedisServer(tmp_path, "--requirepass", "right") as server:
        assert open_store(f"redis://:right@127.0.0.1:{server.port}", "app").now() > 0
        for login in ("", ":hunter2@"):
            with refused("store_unavailable", "user name or password") as caught:
                open_store(f"redis://{login}127.0.0.1:{server.port}", "app")
            assert "hunter2" not in repr(caught.value)


def test_it_works_over_a_unix_socket(tmp_path):
    # A socket's path must be shorter than pytest's folders are.
    with tempfile.TemporaryDirectory() as folder, RedisServer(tmp_path, "--unixsocket", f"{folder}/s") as server:
        use_and_delete_everything(open_store(f"unix://{folder}/s?db=3", "app"))
        assert server.client(db=3).dbsize() == 1


def test_it_works_over_tls_and_checks_the_certificate(tmp_path):
    tls, cert = tls_settings(tmp_path, port := free_port())
    with RedisServer(tmp_path, *tls):
        use_and_delete_everything(open_store(f"rediss://127.0.0.1:{port}?ssl_ca_certs={cert}", "app"))
        with refused("store_unavailable", "certificate"):
            open_store(f"rediss://127.0.0.1:{port}", "app")


def test_databases_do_not_hear_each_others_notices(redis_server, app_name):
    first, second = (open_store(f"{redis_server.url}/{database}", app_name) for database in (1, 2))
    subscription = first.subscribe("c")
    second.write(Batch(notices={"c": b"other"}))
    first.write(Batch(notices={"c": b"own"}))
    assert subscription.receive(LONG) == [b"own"]


def test_a_newer_format_is_refused(redis_server, app_name):
    redis_server.client().set(f"headrace:{{{app_name}}}:format", 99)
    with refused("store_too_new", "format 99"):
        open_store(redis_server.url, app_name)


@pytest.mark.parametrize(
    ("greeting", "version"),
    [(b"*2\r\n$7\r\nversion\r\n$6\r\n6.2.14\r\n", "6.2.14"), (b"-ERR unknown command `HELLO`\r\n", "5 or older")],
)
def test_an_old_redis_is_refused(greeting, version):
    def greet():
        with listener.accept()[0] as connection:
            connection.recv(1024)
            connection.sendall(greeting)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=greet).start()
        with refused("store_too_old", f"Redis {version}"):
            open_store(f"redis://127.0.0.1:{listener.getsockname()[1]}", "app")


def test_health_gives_a_fix_for_each_setting_that_loses_data(tmp_path):
    with RedisServer(tmp_path, "--appendonly", "no", "--maxmemory", 10**8, "--maxmemory-policy", "allkeys-lru") as lax:
        health = open_store(lax.url, "app").health()
        assert (health.max_bytes, len(health.hazards)) == (10**8, 2)
        for hazard in health.hazards:
            lax.client().execute_command(*hazard.partition("Fix: ")[2].split())
        eventually(lambda: open_store(lax.url, "app").health().hazards == ())


def test_without_a_usable_maxmemory_the_limit_is_most_of_the_hosts_memory(server):
    store, redis = open_store(server.url, "app"), server.client()
    host = redis.info("memory")["total_system_memory"]
    for maxmemory, limit, by_host in [
        (0, int(0.8 * host), True),
        (2 * host, int(0.8 * host), True),
        (host, host, False),
    ]:
        redis.config_set("maxmemory", maxmemory)
        assert (store.health().max_bytes, store.health().by_host) == (limit, by_host)
