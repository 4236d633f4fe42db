"""Plain GET requests to an object store, at a tenth of the CPU that its own client spends on each.

They are only a shortcut. Whatever does not go well is left to that client, which knows the causes and the cures.
"""

import functools
import http.client
import os
import ssl
import urllib.parse
import urllib.request
from collections.abc import Callable

_SECONDS = 60
_REFUSALS = (301, 302, 307, 400, 401, 403)  # which close the shortcut for good

Answer = tuple[http.client.HTTPResponse, bytes]


class Connections:
    """To one host. They are kept open, and each serves one request at a time."""

    def __init__(self, url: str, ca_bundle: str | None = None) -> None:
        parts = urllib.parse.urlsplit(url)
        self.host, self._idle = parts.netloc, list[http.client.HTTPConnection]()
        has_proxy = not {parts.scheme, "all"}.isdisjoint(urllib.request.getproxies())
        self.is_open = not has_proxy or bool(urllib.request.proxy_bypass(self.host))
        self._tls = _trusting(ca_bundle or os.environ.get("REQUESTS_CA_BUNDLE")) if parts.scheme == "https" else None

    @property
    def has_idle(self) -> bool:
        return bool(self._idle)

    def send(self, target: str, headers: dict[str, str]) -> Callable[[], Answer | None]:
        """Gives what waits for the answer, which is None unless it is a success or a 404."""
        connection = self._take()
        try:
            connection.request("GET", target, headers=headers)
        except (OSError, http.client.HTTPException) as error:
            connection.close()
            self.is_open &= not isinstance(error, ssl.SSLCertVerificationError)
            return lambda: None
        return functools.partial(self._receive, connection)

    def _receive(self, connection: http.client.HTTPConnection) -> Answer | None:
        try:
            response = connection.getresponse()
            body = response.read()
        except (OSError, http.client.HTTPException):
            connection.close()
            return None
        if not response.will_close:
            self._idle.append(connection)
        self.is_open &= response.status not in _REFUSALS
        return (response, body) if response.status in (200, 206, 404) else None

    def _take(self) -> http.client.HTTPConnection:
        try:
            return self._idle.pop()
        except IndexError:
            if self._tls:
                return http.client.HTTPSConnection(self.host, timeout=_SECONDS, context=self._tls)
            return http.client.HTTPConnection(self.host, timeout=_SECONDS)


def _trusting(bundle: str | None) -> ssl.SSLContext:
    is_folder = bundle and os.path.isdir(bundle)
    return ssl.create_default_context(capath=bundle) if is_folder else ssl.create_default_context(cafile=bundle)


def range_header(start: int, length: int | None) -> dict[str, str]:
    end = "" if length is None else start + length - 1
    return {"Range": f"bytes={start}-{end}"} if start or length is not None else {}
