"""Real S3 and GCS servers on loopback, behind a proxy that shortens listing pages and injects failures."""

import http.client
import json
import logging
import socket
import sys
import threading
import urllib.parse
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from transforms_lib import storage

PAGE = 7


class Proxy(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self, upstream):
        super().__init__(("127.0.0.1", 0), Relay)
        self.upstream, self.url = upstream, f"http://127.0.0.1:{self.server_port}"
        self.reset()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def reset(self):
        self.fault = lambda method, path: None  # or a status, a status with S3's code, "hang up" or "half"
        self.amend = lambda request, *answer: answer  # for what a service does and its stand-in does not
        self.requests, self.faults = [], 0

    def ask(self, method, path, body=None, headers=None):
        connection = http.client.HTTPConnection("127.0.0.1", self.upstream)
        connection.request(method, path, body, headers or {})
        response = connection.getresponse()
        return response.status, dict(response.getheaders()), response.read()

    def handle_error(self, request, address):
        if not isinstance(sys.exception(), ConnectionError):  # a client may hang up
            super().handle_error(request, address)


class Relay(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def relay(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append((self.command, self.path))
        fault = self.server.fault(self.command, urllib.parse.unquote(self.path))
        self.server.faults += fault is not None
        self.close_connection = fault is not None
        if fault == "hang up":
            return
        if isinstance(fault, int):
            status, headers, content = fault, {}, b""
        elif isinstance(fault, tuple):
            status, headers, content = s3_error(*fault)
        else:
            self.body = body
            status, headers, content = self.server.amend(self, *self.answer(body))
        self.send_response_only(status)
        for name, value in headers.items():
            if name.lower() not in ("content-length", "connection", "transfer-encoding"):
                self.send_header(name, value)
        stated = {name.lower(): value for name, value in headers.items()}.get("content-length", 0)
        self.send_header("Content-Length", stated if self.command == "HEAD" else len(content))
        self.end_headers()
        self.wfile.write(content[: len(content) // 2] if fault == "half" else content)

    do_GET = do_PUT = do_POST = do_HEAD = do_DELETE = do_PATCH = relay

    def answer(self, body):
        url = urllib.parse.urlsplit(self.path)
        query = dict(urllib.parse.parse_qsl(url.query))
        headers = {name: value for name, value in self.headers.items() if name.lower() != "expect"}
        if query.get("ifGenerationMatch") == "0" and self.exists(url.path, body):
            return 412, {}, b""
        path = self.path
        if "max-keys" in query:
            path = path.replace(f"max-keys={query['max-keys']}", f"max-keys={min(PAGE, int(query['max-keys']))}")
        status, headers, content = self.server.ask(self.command, path, body, headers)
        if self.command == "GET" and url.path.endswith("/o") and status == 200:
            content = page_of(json.loads(content), query)
        return status, headers, content

    def exists(self, upload_path, body):
        """The GCS emulator ignores preconditions."""
        name = json.JSONDecoder().raw_decode(body[body.index(b"{") :].decode("latin-1"))[0]["name"]
        path = f"{upload_path.removeprefix('/upload')}/{urllib.parse.quote(name, safe='')}"
        return self.server.ask("GET", path)[0] == 200

    def log_message(self, *_):
        pass


def s3_error(status, code):
    return status, {}, f"<Error><Code>{code}</Code><Message>{code}</Message></Error>".encode()


def page_of(listing, query):
    """The GCS emulator does not page, sort or heed `startOffset`."""
    items = [item for item in listing.get("items", []) if item["name"] >= query.get("startOffset", "")]
    items.sort(key=lambda item: item["name"])
    start = int(query.get("pageToken", 0))
    end = start + min(PAGE, int(query.get("maxResults", PAGE)))
    more = {"nextPageToken": str(end)} if end < len(items) else {}
    return json.dumps({**listing, "items": items[start:end], **more}).encode()


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@pytest.fixture(scope="session")
def store_servers():
    from gcp_storage_emulator.server import create_server
    from moto.server import ThreadedMotoServer

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    s3 = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    s3.start()
    gcs_port = free_port()
    gcs = create_server("127.0.0.1", gcs_port, in_memory=True)
    gcs.start()
    proxies = {"s3": Proxy(s3.get_host_and_port()[1]), "gs": Proxy(gcs_port)}
    yield proxies
    for proxy in proxies.values():
        proxy.shutdown()
    gcs.stop()
    s3.stop()


@pytest.fixture(params=["s3", "gs"])
def bucket(request, store_servers, monkeypatch):
    """The URL of an empty folder in an object store."""
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.setenv(name, "stub")
    monkeypatch.setenv("AWS_DEFAULT_REGION", "us-east-1")
    monkeypatch.setenv("AWS_ENDPOINT_URL", store_servers["s3"].url)
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", store_servers["gs"].url)
    storage.stores._connect.cache_clear()
    name, proxy = f"b{uuid.uuid4().hex[:12]}", store_servers[request.param]
    if request.param == "s3":
        created = proxy.ask("PUT", f"/{name}")
    else:
        created = proxy.ask("POST", "/storage/v1/b", json.dumps({"name": name}), {"Content-Type": "application/json"})
    assert created[0] == 200
    proxy.reset()
    yield f"{request.param}://{name}/folder"
    storage.stores._connect.cache_clear()


@pytest.fixture
def proxy(bucket, store_servers):
    return store_servers[storage.scheme(bucket)]
