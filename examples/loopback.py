"""A small JSON service on loopback, which stands in for the outside systems of the examples."""

import json
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.request import ProxyHandler, Request, build_opener


class Refused(Exception):
    """Answered with 409, which `post` raises as an `HTTPError`."""


def post(url: str, **body: object) -> Any:
    request = Request(url, json.dumps(body).encode(), {"Content-Type": "application/json"})
    with build_opener(ProxyHandler({})).open(request, timeout=30) as response:
        return json.load(response)


@contextmanager
def service(*endpoints: Callable[..., object]) -> Iterator[str]:
    """Serve each function at `/its_name`, one request at a time, and give the base URL."""
    routes = {f"/{endpoint.__name__}": endpoint for endpoint in endpoints}
    one_at_a_time = threading.Lock()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            try:
                with one_at_a_time:
                    answer = routes[self.path](**body)
            except Refused as refusal:
                self.send_error(409, str(refusal))
            else:
                self.send_response(200)
                self.end_headers()
                self.wfile.write(json.dumps(answer).encode())

        def log_message(self, *_: object) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
