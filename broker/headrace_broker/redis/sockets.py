"""Opening a socket to a server and logging in, as a URL's options ask."""

import socket
import ssl
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

import hiredis

from headrace_broker.redis.wire import Wire, command

TLS_OPTIONS = {
    f"ssl_{name}"
    for name in (
        *("ca_certs", "ca_data", "ca_path", "cert_reqs", "check_hostname", "include_verify_flags"),
        *("exclude_verify_flags", "certfile", "keyfile", "password", "ciphers", "min_version"),
    )
}
"""They mean what they do to redis-py."""
VERIFY_MODES = {"none": ssl.CERT_NONE, "optional": ssl.CERT_OPTIONAL, "required": ssl.CERT_REQUIRED}


class LoginRefused(ConnectionError):
    pass


def connect(options: Mapping[str, Any], tls: ssl.SSLContext | None = None) -> Wire:
    """`options` are as redis-py's `parse_url` gives them, with both timeouts."""
    host, timeout = options.get("host", ""), options["socket_connect_timeout"]
    with ExitStack() as on_error:
        if "path" in options:
            sock = on_error.enter_context(socket.socket(socket.AF_UNIX))
            sock.settimeout(timeout)
            sock.connect(options["path"])
        else:
            sock = on_error.enter_context(socket.create_connection((host, options.get("port", 6379)), timeout))
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        if tls:
            sock = on_error.enter_context(tls.wrap_socket(sock, server_hostname=host))
        wire = Wire(sock, options["socket_timeout"])
        _log_in(wire, options)
        on_error.pop_all()
    return wire


def tls_context(options: Mapping[str, Any]) -> ssl.SSLContext:
    context = ssl.create_default_context()
    mode = VERIFY_MODES[options.get("ssl_cert_reqs", "required")]
    context.check_hostname = mode != ssl.CERT_NONE and options.get("ssl_check_hostname", True)
    context.verify_mode = mode
    for flag in options.get("ssl_include_verify_flags", ()):
        context.verify_flags |= flag
    for flag in options.get("ssl_exclude_verify_flags", ()):
        context.verify_flags &= ~flag
    if any(authorities := [options.get(f"ssl_ca_{name}") for name in ("certs", "path", "data")]):
        context.load_verify_locations(*authorities)
    if "ssl_certfile" in options:
        context.load_cert_chain(options["ssl_certfile"], options.get("ssl_keyfile"), options.get("ssl_password"))
    if "ssl_min_version" in options:
        context.minimum_version = ssl.TLSVersion(int(options["ssl_min_version"]))
    if "ssl_ciphers" in options:
        context.set_ciphers(options["ssl_ciphers"])
    return context


def _log_in(wire: Wire, options: Mapping[str, Any]) -> None:
    username, password = options.get("username"), options.get("password")
    if username or password:
        try:
            wire.ask(command("AUTH", *([username] if username else []), password or ""))
        except hiredis.ReplyError as error:
            if "max number of clients" in str(error):
                raise
            raise LoginRefused from None
    try:
        if name := options.get("client_name"):
            wire.ask(command("CLIENT", "SETNAME", name))
        if db := options.get("db"):
            wire.ask(command("SELECT", db))
    except hiredis.ReplyError as error:
        raise ConnectionError(str(error)) from None
