"""The viewer's routes, and its guards. No request names a file, and none writes anything."""

import secrets
from collections.abc import Awaitable, Callable

import msgspec
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from transforms_lib.errors import InputError, ShardwrightError
from transforms_lib.reports.viewer.browser import Browser, Query

_HEADERS = {
    "Referrer-Policy": "no-referrer",  # the address holds the token
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
    "Cross-Origin-Resource-Policy": "same-origin",
}
_HTML, _JSON = "text/html", "application/json"
Answer = tuple[object, str]  # the content, and its type


def application(browser: Browser, token: str) -> Starlette:
    answers: dict[str, Callable[[Query], Answer]] = {
        "": lambda query: (browser.page(), _HTML),
        "images": lambda query: (browser.images(query), _JSON),
        "ledger": lambda query: (browser.ledger(query), _JSON),
        "values": lambda query: (browser.index.values(query.field), _JSON),
        "ids": lambda query: (browser.ids(query), "text/plain"),
        "figure": lambda query: (browser.figure(query), _HTML),
        "pixels": browser.pixels,
    }
    routes = [
        Route(f"/{{token}}/{name}", _endpoint(answer, token), methods=["GET", "POST"])
        for name, answer in answers.items()
    ]
    # Any other name is a site that has pointed its own at this machine. The port may differ, as through a tunnel.
    return Starlette(
        routes=routes, middleware=[Middleware(TrustedHostMiddleware, allowed_hosts=["127.0.0.1", "localhost"])]
    )


def _endpoint(answer: Callable[[Query], Answer], token: str) -> Callable[[Request], Awaitable[Response]]:
    async def endpoint(request: Request) -> Response:
        if not secrets.compare_digest(request.path_params["token"].encode(errors="replace"), token.encode()):
            return PlainTextResponse("Open the whole address that `shardwright view` printed.", 403)
        try:
            values = {**request.query_params, "keys": msgspec.json.decode(await request.body() or b"null")}
            content, media_type = await run_in_threadpool(answer, msgspec.convert(values, Query, strict=False))
        except (ShardwrightError, msgspec.DecodeError) as error:
            status = 400 if isinstance(error, InputError | msgspec.DecodeError) else 500
            return PlainTextResponse(str(error).encode(errors="backslashreplace"), status, _HEADERS)
        if not isinstance(content, bytes):
            content = (
                content.encode(errors="backslashreplace") if isinstance(content, str) else msgspec.json.encode(content)
            )
        caching = "private, max-age=600" if media_type.startswith("image/") else "no-store"
        return Response(content, headers=_HEADERS | {"Cache-Control": caching}, media_type=media_type)

    return endpoint
