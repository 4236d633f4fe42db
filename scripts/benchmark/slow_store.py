"""A folder as an S3 endpoint on loopback that takes a set time over each request. It prints its port.

python slow_store.py FOLDER MILLISECONDS

A plain GET of /FOLDER/NAME gives a file too, and /status/CODE/ANYTHING gives that status.
It shares the cores with the contender, so it is as small as it can be: moto takes longer over a request than a resize.
"""

import asyncio
import bisect
import contextlib
import os
import sys
import urllib.parse
from pathlib import Path
from xml.sax.saxutils import escape

Answer = tuple[int, dict[str, object], bytes]


class Store:
    def __init__(self, folder: Path, delay: float) -> None:
        self._delay = delay
        self._files = {f"/{path.relative_to(folder.parent)}": path for path in folder.rglob("*") if path.is_file()}
        self._written: dict[str, bytes] = {}
        self._keys = sorted(self._files)

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.suppress(asyncio.IncompleteReadError, ConnectionError), contextlib.closing(writer):
            while True:
                first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().rstrip().split("\r\n")
                headers = {name.lower(): value for name, _, value in (line.partition(": ") for line in lines)}
                if "expect" in headers:
                    writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
                body = await reader.readexactly(int(headers.get("content-length", 0)))
                await asyncio.sleep(self._delay)
                method, target, _ = first.split()
                status, extra, content = self._answer(method, urllib.parse.urlsplit(target), headers, body)
                head = "".join(
                    f"{key}: {value}\r\n" for key, value in {"Content-Length": len(content), **extra}.items()
                )
                writer.write(f"HTTP/1.1 {status} -\r\n{head}\r\n".encode() + content)
                await writer.drain()

    def _answer(self, method: str, url: urllib.parse.SplitResult, headers: dict[str, str], body: bytes) -> Answer:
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
        content = self._written[key] if key in self._written else self._files[key].read_bytes()
        start, _, last = headers.get("range", "0-").removeprefix("bytes=").partition("-")
        return 200, {}, content[int(start) : int(last) + 1 if last else None]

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
    server = await asyncio.start_server(store.serve, "127.0.0.1", 0, limit=4 << 20, backlog=1024)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main())
