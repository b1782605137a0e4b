"""The real `headrace ui`: behind a proxy that ends TLS, and beside a real fleet."""

import http.client
import itertools
import signal
import ssl
import threading
from contextlib import ExitStack, closing, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import psutil
import pytest

from tests.support.dashboard import Page, dashboard, reached
from tests.support.fleet import HEADRACE, Fleet, Process, own_app
from tests.support.redis_server import free_port, self_signed
from tests.support.waiting import eventually

TOKENS = {"ana": "correct-horse-battery", "ben": "another-long-secret"}
BANK = """
import signal

import headrace as hr

app = hr.App("bank")


@app.action(tier="irreversible")
def wire(amount: int) -> str:
    with open("wires", "a") as log:
        log.write("sent")
    signal.raise_signal(signal.SIGSTOP)  # like a machine that freezes before it can report
    return f"transfer of {amount}"
"""


@contextmanager
def tls_proxy(ports, key, cert):
    """Sends requests to the ports in turn. It strips the prefix and rewrites Host, as many proxies do."""
    turns = itertools.cycle(ports)

    class Relay(BaseHTTPRequestHandler):
        def relay(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            headers = dict(self.headers) | {"Host": "dashboard", "X-Forwarded-Proto": "https"}
            with closing(http.client.HTTPConnection("127.0.0.1", next(turns))) as upstream:
                upstream.request(self.command, self.path.removeprefix("/ops"), body, headers)
                reply = upstream.getresponse()
                self.send_response_only(reply.status)
                for header in reply.getheaders():
                    self.send_header(*header)
                self.end_headers()
                self.wfile.write(reply.read())

        do_GET = do_POST = relay

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(cert, key)
    with ThreadingHTTPServer(("127.0.0.1", 0), Relay) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        try:
            yield f"https://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def is_up(port):
    with suppress(httpx.TransportError):
        return httpx.get(f"http://127.0.0.1:{port}/healthz", trust_env=False).is_success


def test_signing_in_and_out_behind_a_tls_proxy_holds_for_every_process(redis_url, app_name, tmp_path):
    ports, (key, cert) = [free_port(), free_port()], self_signed(tmp_path)
    settings = {"HEADRACE_UI_TOKENS": ",".join(map("=".join, TOKENS.items())), "HEADRACE_UI_READ_ONLY": "ben"}
    with ExitStack() as stack:
        for port in ports:
            command = [*HEADRACE, "ui", "--app-name", app_name, "--url", redis_url, "--port", port, "--prefix", "/ops"]
            stack.enter_context(Process(command, tmp_path, tmp_path / f"{port}.log", settings))
        eventually(lambda: all(map(is_up, ports)), 60)
        address = stack.enter_context(tls_proxy(ports, key, cert))
        browser = {"Origin": address, "Sec-Fetch-Site": "same-origin"}
        trusted = ssl.create_default_context(cafile=cert)
        web = stack.enter_context(httpx.Client(base_url=address, verify=trusted, headers=browser, trust_env=False))

        signed_in = web.post("/ops/login", data=Page(web.get("/ops/inbox")).hidden() | {"token": TOKENS["ana"]})
        cookie, *attributes = signed_in.headers["set-cookie"].split("; ")
        assert {"Secure", "HttpOnly", "Path=/ops", "Max-Age=43200"} <= set(attributes)
        assert signed_in.headers["location"] == "/ops/inbox"
        assert [">ana<" in web.get("/ops/inbox").text for _ in ports] == [True, True]
        assert web.post("/ops/cache/clear").status_code == 303

        web.post("/ops/logout")
        assert [web.get("/ops/inbox", headers={"Cookie": cookie}).status_code for _ in ports] == [401, 401]
        web.post("/ops/login", data={"token": TOKENS["ben"]})
        assert (web.get("/ops/inbox").status_code, web.post("/ops/cache/clear").status_code) == (200, 403)


@pytest.mark.chaos
def test_a_late_workers_result_is_shown_as_evidence_and_settles_the_run(redis_url, app_name, tmp_path):
    with (
        Fleet(own_app(BANK, tmp_path, app_name), redis_url, tmp_path) as fleet,
        fleet.app.connect(redis_url) as client,
        dashboard(client) as web,
    ):
        fleet.scheduler(wait=False)
        worker = fleet.worker()
        (process,) = map(psutil.Process, worker.children())
        run = reached(client.start("wire", 500), "failed")
        assert (run.status().failure.code, run.nodes()[0].evidence) == ("outcome_unknown", None)

        process.send_signal(signal.SIGCONT)
        assert eventually(lambda: run.nodes()[0].evidence) == ("transfer of 500",)
        page = Page(web.get("/run", params={"id": run.id}))
        assert 'so it did take effect:"transfer of 500"' in page.text
        form = page.hidden() | {"outcome": "effect", "confirmed": "on", "result": "transfer of 500"}
        web.post("/run/settle", params={"id": run.id}, data=form)
        web.post("/run/retry", params={"id": run.id})
        assert (reached(run, "succeeded").result(), (tmp_path / "wires").read_text()) == ("transfer of 500", "sent")
