"""The guide's script for freeing a source, on a real Redis."""

import shlex
import subprocess
import sys
from contextlib import closing

from headrace_broker.batch import Batch
from headrace_broker.copying.move import Move
from headrace_broker.opening import open_store
from tests.broker.stores import refused
from tests.docs.test_python_blocks import ROOT, blocks
from tests.support.redis_server import RedisServer


def test_freeing_the_source_deletes_only_the_data_of_an_app_that_has_moved(tmp_path):
    (script,) = blocks(ROOT / "docs/moving.md", "sh")
    with RedisServer(tmp_path / "redis", "--appendfsync", "always") as server, server.client() as source:
        script = script.replace("python - redis://localhost:6379", f"{shlex.quote(sys.executable)} - {server.url}")
        source.set("headrace:{shop}:format", 1)
        with closing(open_store(server.url, "shop")) as store:
            store.write(Batch(puts={"gate:door\nother": {"f": b"1"}}))
        source.set("other", "kept")
        before = set(source.keys())
        early = subprocess.run(["sh", "-c", script], capture_output=True, text=True)
        assert (early.returncode, "hasn't moved" in early.stderr, set(source.keys())) == (1, True, before)

        with closing(Move("shop", server.url, f"sqlite:///{tmp_path}/new.db", lambda line: None)) as move:
            move.run()
        subprocess.run(["sh", "-c", script], check=True)
        assert set(source.keys()) == {
            b"other",
            *(b"headrace:{shop}:" + key for key in (b"format", b"gate", b"adverts")),
        }
        with refused("store_moved"):
            open_store(server.url, "shop")
