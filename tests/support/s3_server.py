"""As much of S3 as blobs use, on loopback. It can be told to answer 503."""

import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

BUCKET = "bucket"


class S3Server(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.objects = {}
        self.down = False
        self.refused = 0
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    @property
    def environment(self):
        """Keeps botocore to this server, and away from any real credentials or metadata service."""
        return {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self.server_address[1]}",
            "AWS_ACCESS_KEY_ID": "fake",
            "AWS_SECRET_ACCESS_KEY": "fake",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CSM_ENABLED": "false",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "AWS_MAX_ATTEMPTS": "1",
            "AWS_REQUEST_CHECKSUM_CALCULATION": "when_required",
            "NO_PROXY": "127.0.0.1",
            "no_proxy": "127.0.0.1",
        }

    def __exit__(self, *exc_info):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def answer(self):
        body, url = self.rfile.read(int(self.headers.get("Content-Length", 0))), urlsplit(self.path)
        key, objects = unquote(url.path).removeprefix(f"/{BUCKET}").removeprefix("/"), self.server.objects
        if self.server.down:
            self.server.refused += 1
            return self._send(503, b"<Error><Code>ServiceUnavailable</Code><Message>Try later</Message></Error>")
        if not key:
            return self._send(200, self._listing(parse_qs(url.query).get("prefix", [""])[0]))
        if self.command == "PUT":
            objects[key] = body
            return self._send(200)
        if self.command == "DELETE":
            objects.pop(key, None)
            return self._send(204)
        if key not in objects:
            return self._send(404, b"<Error><Code>NoSuchKey</Code></Error>")
        first, _, last = self.headers.get("Range", "0-").removeprefix("bytes=").partition("-")
        return self._send(200, objects[key][int(first) : int(last) + 1 if last else None])

    do_GET = do_HEAD = do_PUT = do_DELETE = answer

    def _listing(self, prefix):
        found = [(key, data) for key, data in list(self.server.objects.items()) if key.startswith(prefix)]
        contents = "".join(f"<Contents><Key>{key}</Key><Size>{len(data)}</Size></Contents>" for key, data in found)
        return f"<ListBucketResult><KeyCount>{len(found)}</KeyCount>{contents}</ListBucketResult>".encode()

    def _send(self, status, body=b""):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", '"tag"')
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def log_message(self, *_):
        pass
