"""Download many URLs at once, within limits on time, size and redirects. Only HTTP and HTTPS are spoken."""

import asyncio
import contextlib
import io
import queue
import random
import re
import resource
import socket
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import IO

import aiohttp
from yarl import URL

from transforms_lib.conversion.fetch import addresses, responses
from transforms_lib.conversion.fetch.hosts import Host
from transforms_lib.conversion.fetch.responses import Failure
from transforms_lib.errors import StorageError
from transforms_lib.settings.conversion import Settings

PER_HOST = 256
MOST_BYTES = 64 << 20
MOST_REDIRECTS = 10
LONGEST_WAIT = 60  # seconds. A server that asks for more is left to a later run
BACKOFF = 0.25  # seconds before the first retry, which double with each
_AT_ONCE = 256  # in one process
_BYTES_IN_MEMORY = 1 << 20  # of one download, whose rest waits on disk
_OPEN_FILES = 8192
_REDIRECTS = (301, 302, 303, 307, 308)
_HEADERS = {
    "User-Agent": f"Mozilla/5.0 (compatible; {responses.AGENT})",
    "Accept": "image/*,*/*;q=0.8",
    "Accept-Encoding": "identity",
}
_ALREADY_QUOTED = re.compile(r"https?://[a-z0-9.-]+(?::\d+)?/[\w.~:/?@!$&'()*+,;=%-]*", re.ASCII)

Outcome = IO[bytes] | Failure
Done = queue.SimpleQueue[tuple[int, Outcome] | BaseException]


class _FailedError(Exception):
    def __init__(self, failure: Failure, retry: bool = False) -> None:
        self.failure, self.retry = failure, retry


def download(urls: Sequence[str], settings: Settings) -> Iterator[tuple[int, bytes | Failure] | None]:
    """Each with its place in `urls`, as they end; and None for each second in which none does.

    They run in a thread of their own, so that the caller's work on one uses up none of the others' time.
    """
    _allow_open_files()
    loop, done, client = asyncio.new_event_loop(), Done(), _Client(settings)
    loop.set_default_executor(ThreadPoolExecutor(_AT_ONCE))  # in which names are looked up
    task = loop.create_task(client.get_all(urls, done))
    thread = threading.Thread(target=loop.run_until_complete, args=(task,), daemon=True)
    thread.start()
    try:
        for _ in urls:
            while (ended := _next_in(done)) is None:
                yield None
            loop.call_soon_threadsafe(client.room.release)
            yield ended
    finally:
        loop.call_soon_threadsafe(task.cancel)
        thread.join()
        loop.close()


def _next_in(done: Done) -> tuple[int, bytes | Failure] | None:
    try:
        ended = done.get(timeout=1)
    except queue.Empty:
        return None
    if isinstance(ended, BaseException):
        raise ended
    place, outcome = ended
    if isinstance(outcome, Failure):
        return place, outcome
    with outcome:
        outcome.seek(0)
        return place, outcome.read()


def _allow_open_files() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, _OPEN_FILES)
    if 0 <= soft < wanted:
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


class _Client:
    def __init__(self, settings: Settings) -> None:
        self._settings, self._hosts = settings, dict[str, Host]()
        self._under_way = asyncio.Semaphore(_AT_ONCE)
        self.room = asyncio.Semaphore(_AT_ONCE)  # for outcomes that the caller has not taken yet

    async def get_all(self, urls: Sequence[str], done: Done) -> None:
        async def get(place: int) -> None:
            done.put((place, await self._get(urls[place])))

        try:
            async with self._open_session() as self._session, asyncio.TaskGroup() as tasks:
                for place in range(len(urls)):
                    tasks.create_task(get(place))
                    await asyncio.sleep(0)  # or the first would run out of time while the rest are set up
        except ExceptionGroup as errors:
            done.put(errors.exceptions[0])
        except BaseException as error:
            done.put(error)

    def _open_session(self) -> aiohttp.ClientSession:
        """It has no cookies, no proxy and no .netrc, so a URL gets nothing of the user's."""
        connector = aiohttp.TCPConnector(
            limit=0,
            resolver=aiohttp.ThreadedResolver(),
            ttl_dns_cache=300,
            keepalive_timeout=2,
            socket_factory=None if self._settings.allow_private else addresses.public_socket,
        )
        return aiohttp.ClientSession(
            connector=connector,
            headers=_HEADERS,
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(),
            max_field_size=1 << 16,
            read_bufsize=1 << 18,
        )

    def _host(self, url: URL) -> Host:
        if (name := url.host_port_subcomponent or "") not in self._hosts:
            self._hosts[name] = Host(name, self._settings.per_host or PER_HOST, self._under_way)
        return self._hosts[name]

    async def _get(self, stated: str) -> Outcome:
        if not (url := _parse(stated)):
            return await self._handed_over(Failure("bad_url", "is no HTTP or HTTPS address"))
        host = self._host(url)
        async with host.admitted:
            if host.is_down:
                outcome: Outcome = Failure("fetch_failed", "was not asked for, as its host kept failing", None, True)
            else:
                outcome = await self._with_retries(url)
                host.count(isinstance(outcome, Failure) and outcome.may_pass)
        return await self._handed_over(outcome) if isinstance(outcome, Failure) else outcome

    async def _handed_over(self, outcome: Outcome) -> Outcome:
        await self.room.acquire()
        return outcome

    async def _with_retries(self, url: URL) -> Outcome:
        attempt = 0
        while True:
            try:
                return await self._follow(url)
            except _FailedError as error:
                if not error.retry or attempt == self._settings.retries:
                    return error.failure
            await asyncio.sleep(min(BACKOFF * 2**attempt, LONGEST_WAIT) * random.uniform(0.5, 1))
            attempt += 1

    async def _follow(self, url: URL) -> Outcome:
        """Each redirect waits for a turn at its own host, and the waiting does not count against the time limit."""
        seconds = self._settings.timeout
        for _ in range(MOST_REDIRECTS + 1):
            async with self._host(url).turn():
                started = time.monotonic()
                status, answer = await self._ask(url, seconds)
                if not isinstance(answer, URL):
                    return await self._handed_over(answer)  # within its turn, so that no more pile up
                url, seconds = answer, seconds - (time.monotonic() - started)
        raise _FailedError(Failure("dead_link", f"redirects over {MOST_REDIRECTS} times", status))

    async def _ask(self, url: URL, seconds: float) -> tuple[int, IO[bytes] | URL]:
        status = None
        try:
            async with asyncio.timeout(seconds), self._session.get(url, allow_redirects=False) as response:
                status = response.status
                return status, await self._read(url, response)
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError, ValueError) as error:
            raise self._failed(error, status) from None

    async def _read(self, url: URL, response: aiohttp.ClientResponse) -> IO[bytes] | URL:
        status, headers = response.status, response.headers
        if status in _REDIRECTS and "Location" in headers:
            if target := _parse(headers["Location"], url):
                return target
            raise _FailedError(Failure("bad_url", "redirects to what is no HTTP or HTTPS address", status))
        if status not in (200, 203):
            failure, wait = (
                responses.failure_of_status(status),
                responses.seconds_to_wait(headers.get("Retry-After", "")),
            )
            if retry := failure.may_pass and wait <= LONGEST_WAIT:
                self._host(url).pause(wait)
            raise _FailedError(failure, retry)
        if rule := responses.opt_out_in(headers.getall("X-Robots-Tag", ())):
            raise _FailedError(Failure("opted_out", f"has X-Robots-Tag: {rule}", status))
        return await _body_of(response)

    def _failed(self, error: Exception, status: int | None) -> _FailedError:
        """In words of our own, since the ledger is the same from run to run.

        A name or a certificate may be at fault only on this machine, so a later run tries those again.
        """
        cause = error.os_error if isinstance(error, aiohttp.ClientConnectorError) else error
        if isinstance(cause, addresses.PrivateAddressError):
            return _FailedError(Failure("private_address", "leads to an address that is not public"))
        if isinstance(error, aiohttp.ClientSSLError):
            detail, retry = "has a certificate or a kind of TLS that is not trusted", False
        elif isinstance(error, aiohttp.ClientConnectorDNSError):
            detail, retry = "has a host that DNS did not find", cause.args[:1] == (socket.EAI_AGAIN,)
        elif isinstance(error, TimeoutError):
            detail, retry = f"took over {self._settings.timeout:g} seconds", True
        elif isinstance(error, aiohttp.ClientConnectorError):
            detail, retry = "has a host that took no connection", True
        elif isinstance(error, ValueError):
            return _FailedError(Failure("bad_url", "is no valid address"))
        else:
            detail, retry = "gave an answer that broke off or was garbled", True
        return _FailedError(Failure("fetch_failed", detail, status, may_pass=True), retry)


async def _body_of(response: aiohttp.ClientResponse) -> IO[bytes]:
    is_small = 0 < (response.content_length or 0) <= _BYTES_IN_MEMORY and "Content-Encoding" not in response.headers
    if is_small:  # as most are, and so they are not copied
        return io.BytesIO(await response.content.read())
    with contextlib.ExitStack() as stack:
        body = stack.enter_context(tempfile.SpooledTemporaryFile(_BYTES_IN_MEMORY))
        while max(body.tell(), response.content_length or 0) <= MOST_BYTES:
            if not (block := await response.content.readany()):
                stack.pop_all()
                return body
            try:
                body.write(block)
            except OSError as error:
                raise StorageError(f"Could not use the temporary folder: {error}") from error
    raise _FailedError(Failure("download_too_large", f"has over {MOST_BYTES >> 20} MB", response.status))


def _parse(text: str, base: URL | None = None) -> URL | None:
    """One that is already quoted is sent as it stands, since a signature may cover its spelling."""
    with contextlib.suppress(ValueError):
        url = URL(text, encoded=bool(_ALREADY_QUOTED.fullmatch(text)))
        url = base.join(url) if base else url
        if url.scheme in ("http", "https") and url.host and url.port:
            return url
    return None
