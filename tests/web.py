"""A web server on loopback, and a stand-in for DNS that knows no other machine."""

import collections
import contextlib
import http.server
import socket
import threading
import time

import pytest


def photograph(number):
    from tests.making import encoded, picture  # here, since every run of the tests loads this module

    return encoded(picture(seed=number))


class Web(http.server.ThreadingHTTPServer):
    """`/N.jpg` is a photograph, unless `answers` has a list for that name. They are used in turn, and the last stays.

    An answer is a body, a status, a status with headers and perhaps a body, or a function of the handler.
    """

    request_queue_size = 512

    def __init__(self, address="127.0.0.1"):
        super().__init__((address, 0), _Handler)
        self.answers, self.requests, self.delay = {}, [], 0
        self.lock, self.under_way, self.most_under_way = threading.Lock(), 0, 0

    def url(self, name, host=None):
        return f"http://{host or self.server_address[0]}:{self.server_port}/{name}"

    @property
    def asked(self):
        return collections.Counter(name for name, _ in self.requests)

    def handle_error(self, request, client_address):
        """A client that gives up is no fault."""


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        web, name = self.server, self.path[1:]
        with web.lock:
            web.requests.append((name, time.monotonic()))
            web.under_way += 1
            web.most_under_way = max(web.most_under_way, web.under_way)
            listed = web.answers.get(name)
            answer = listed and (listed.pop(0) if len(listed) > 1 else listed[0])
        time.sleep(web.delay)
        with web.lock:
            web.under_way -= 1
        if callable(answer):
            answer(self)
            return
        answer = photograph(int(name.partition(".")[0])) if answer is None else answer
        answer = (200, {}, answer) if isinstance(answer, bytes) else (answer, {}) if isinstance(answer, int) else answer
        status, headers, body = (*answer, b"")[:3]
        self.send_response(status)
        for header, value in ({"Content-Length": len(body)} | headers).items():
            self.send_header(header, str(value))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def serving(address="127.0.0.1"):
    with Web(address) as web:
        threading.Thread(target=web.serve_forever, args=(0.01,), daemon=True).start()
        yield web
        web.shutdown()


@pytest.fixture
def dns(monkeypatch):
    """Loopback addresses by name. Any other name is unknown, and is not looked up."""
    names = {}

    def look_up(host, port, *_, **__):
        address = names.get(host, host)
        if not address.startswith("127."):
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        return [(socket.AF_INET, socket.SOCK_STREAM, socket.IPPROTO_TCP, "", (address, port))]

    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    return names


@pytest.fixture
def web(dns, monkeypatch):
    monkeypatch.setattr("transforms_lib.conversion.fetch.client.BACKOFF", 0.01)
    with serving() as server:
        yield server
