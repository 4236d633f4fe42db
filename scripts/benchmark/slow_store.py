"""A folder as an S3 endpoint on loopback that takes a set time over each request. It prints its port.

python slow_store.py FOLDER MILLISECONDS

A plain GET of /FOLDER/NAME gives a file too, and /status/CODE/ANYTHING gives that status.
It shares the cores with the contender, so it is as small as it can be: moto takes longer over a request than a resize.
"""

import asyncio
import bisect
import contextlib
import os
import socket
import sys
import urllib.parse
from pathlib import Path
from xml.sax.saxutils import escape

Answer = tuple[int, dict[str, object], bytes]


class Store:
    def __init__(self, folder: Path, delay: float) -> None:
        self._delay = delay
        self._files = {f"/{path.relative_to(folder.parent)}": path for path in folder.rglob("*") if path.is_file()}
        self._written: dict[str, bytearray] = {}
        self._keys = sorted(self._files)

    async def serve(self, connection: socket.socket) -> None:
        loop, received = asyncio.get_running_loop(), b""
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with connection, contextlib.suppress(ConnectionError):
            while block := await loop.sock_recv(connection, 1 << 14):
                request, is_whole, start = (received := received + block).partition(b"\r\n\r\n")
                if is_whole:
                    received = b""
                    await self._serve_request(connection, request.decode(), start)

    async def _serve_request(self, connection: socket.socket, request: str, start: bytes) -> None:
        loop, (first, *lines) = asyncio.get_running_loop(), request.split("\r\n")
        headers = {name.lower(): value for name, _, value in (line.partition(": ") for line in lines)}
        if "expect" in headers:
            await loop.sock_sendall(connection, b"HTTP/1.1 100 Continue\r\n\r\n")
        body = bytearray(int(headers.get("content-length", 0)))
        body[: len(start)], lacking = start, memoryview(body)[len(start) :]
        while lacking and (count := await loop.sock_recv_into(connection, lacking)):
            lacking = lacking[count:]
        await asyncio.sleep(self._delay)
        method, target, _ = first.split()
        status, extra, content = self._answer(method, urllib.parse.urlsplit(target), headers, body)
        head = "".join(f"{key}: {value}\r\n" for key, value in {"Content-Length": len(content), **extra}.items())
        await loop.sock_sendall(connection, f"HTTP/1.1 {status} -\r\n{head}\r\n".encode() + content)

    def _answer(self, method: str, url: urllib.parse.SplitResult, headers: dict[str, str], body: bytearray) -> Answer:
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


async def main() -> None:
    store = Store(Path(sys.argv[1]), float(sys.argv[2]) / 1000)
    with socket.create_server(("127.0.0.1", 0), backlog=1024) as server:
        server.setblocking(False)
        print(server.getsockname()[1], flush=True)
        async with asyncio.TaskGroup() as tasks:
            while True:
                tasks.create_task(store.serve((await asyncio.get_running_loop().sock_accept(server))[0]))


if __name__ == "__main__":
    asyncio.run(main())
