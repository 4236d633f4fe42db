"""A folder as an S3 endpoint on loopback that takes a set time over each request. It prints its port.

python slow_store.py FOLDER MILLISECONDS

A plain GET of /FOLDER/NAME gives a file too, and /status/CODE/ANYTHING gives that status.
It shares the cores with the contender, so it is as small as it can be: moto takes longer over a request than a resize.
"""

import asyncio
import bisect
import functools
import os
import sys
import urllib.parse
from pathlib import Path
from typing import Any
from xml.sax.saxutils import escape

Answer = tuple[int, dict[str, object], bytes]


class Store:
    def __init__(self, folder: Path) -> None:
        self._files = {f"/{path.relative_to(folder.parent)}": path for path in folder.rglob("*") if path.is_file()}
        self._written: dict[str, bytearray] = {}
        self._keys = sorted(self._files)

    def answer(self, method: str, url: urllib.parse.SplitResult, headers: dict[str, str], body: bytearray) -> Answer:
        key = urllib.parse.unquote(url.path)
        exists = key in self._files or key in self._written
        if key.startswith("/status/"):
            return int(key.split("/")[2]), {}, b""
        if "list-type" in url.query:
            return 200, {}, self._list(key.rstrip("/") + "/", dict(urllib.parse.parse_qsl(url.query))).encode()
        if method == "PUT":
            if exists and "if-none-match" in headers:
                return 412, {}, b""
            if not exists:
                bisect.insort(self._keys, key)
            self._written[key] = body
            return 200, {"ETag": self._about(key)[1]}, b""
        if method == "DELETE":
            if self._written.pop(key, None) is not None:
                self._keys.remove(key)
            return 204, {}, b""
        if not exists:
            return 404, {}, b"" if method == "HEAD" else b"<Error><Code>NoSuchKey</Code></Error>"
        if method == "HEAD":
            return 200, dict(zip(("Content-Length", "ETag"), self._about(key), strict=True)), b""
        start, _, last = headers.get("range", "0-").removeprefix("bytes=").partition("-")
        first, end = int(start), int(last) + 1 if last else self._about(key)[0]
        if key in self._written:
            return 200, {}, bytes(self._written[key][first:end])
        with open(self._files[key], "rb", buffering=0) as file:
            return 200, {}, os.pread(file.fileno(), end - first, first)

    def _about(self, key: str) -> tuple[int, str]:
        if key in self._written:
            return len(self._written[key]), f'"{id(self._written[key]):x}"'
        status = os.stat(self._files[key])
        return status.st_size, f'"{status.st_mtime_ns:x}"'

    def _list(self, bucket: str, query: dict[str, str]) -> str:
        prefix, most = bucket + query.get("prefix", ""), int(query["max-keys"])
        after = bucket + query.get("continuation-token", query.get("start-after", ""))
        first = max(bisect.bisect_right(self._keys, after), bisect.bisect_left(self._keys, prefix))
        keys = [key for key in self._keys[first : first + most + 1] if key.startswith(prefix)]
        names = [escape(key.removeprefix(bucket)) for key in keys[:most]]
        entry = "<Contents><Key>{}</Key><Size>{}</Size><ETag>{}</ETag></Contents>"
        entries = "".join(entry.format(name, *self._about(key)) for name, key in zip(names, keys, strict=False))
        token = f"<NextContinuationToken>{names[-1]}</NextContinuationToken>" if len(keys) > most else ""
        return f"<ListBucketResult>{entries}{token}</ListBucketResult>"


class Connection(asyncio.Protocol):
    def __init__(self, store: Store, delay: float) -> None:
        self._store, self._delay, self._received = store, delay, bytearray()
        self._request: tuple[str, dict[str, str]] | None = None  # its first line and headers, until its body is whole

    def connection_made(self, transport: Any) -> None:
        self._transport = transport

    def data_received(self, data: bytes) -> None:
        self._received += data
        if not self._request and b"\r\n\r\n" in self._received:
            head, _, self._received = self._received.partition(b"\r\n\r\n")
            first, *lines = head.decode().split("\r\n")
            self._request = first, {name.lower(): value for name, _, value in (line.partition(": ") for line in lines)}
            if "expect" in self._request[1]:
                self._transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        if self._request and len(self._received) >= int(self._request[1].get("content-length", 0)):
            asyncio.get_running_loop().call_later(self._delay, self._reply, *self._request, self._received)
            self._request, self._received = None, bytearray()

    def _reply(self, first: str, headers: dict[str, str], body: bytearray) -> None:
        method, target, _ = first.split()
        status, extra, content = self._store.answer(method, urllib.parse.urlsplit(target), headers, body)
        head = "".join(f"{key}: {value}\r\n" for key, value in {"Content-Length": len(content), **extra}.items())
        self._transport.write(f"HTTP/1.1 {status} -\r\n{head}\r\n".encode() + content)


async def main() -> None:
    connect = functools.partial(Connection, Store(Path(sys.argv[1])), float(sys.argv[2]) / 1000)
    server = await asyncio.get_running_loop().create_server(connect, "127.0.0.1", 0, backlog=1024)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main())
