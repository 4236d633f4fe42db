"""`shardwright view`: a whole dataset in the browser, served to this machine alone."""

import contextlib
import secrets
import socket
import threading
from typing import Self

from transforms_lib import storage
from transforms_lib.errors import InputError
from transforms_lib.json_values import Json

_HOST = "127.0.0.1"
_SECONDS_TO_FINISH = 2  # for the requests that are under way when it is closed


def view(path: storage.PathLike, *, scores: storage.PathLike | None = None, port: int = 0) -> "Viewer":
    """Serve the dataset from a thread of this process, until the viewer is closed. With no `port`, any free one."""
    return Viewer(storage.absolute(path), None if scores is None else storage.absolute(scores), port)


class Viewer:
    """`url` is the address to open, and `summary` is what `shardwright view --json` prints."""

    def __init__(self, path: str, scores: str | None, port: int) -> None:
        try:
            import uvicorn

            from transforms_lib.reports.viewer.server import application
        except ModuleNotFoundError as error:
            raise InputError(f"The viewer needs shardwright's `view` extra ({error}). Install it.") from None
        from transforms_lib.reports.viewer.browser import Browser
        from transforms_lib.reports.viewer.index import Index

        with contextlib.ExitStack() as stack:
            listener, token = stack.enter_context(_listen(port)), secrets.token_urlsafe(24)
            index, port = Index(path), listener.getsockname()[1]
            stack.enter_context(index.reading())  # first, so that its workers start while the ids are read
            browser, images = Browser(index, scores), len(index.keys)
            config = uvicorn.Config(
                application(browser, token),
                log_config=None,
                access_log=False,
                lifespan="off",
                ws="none",
                proxy_headers=False,
                timeout_graceful_shutdown=_SECONDS_TO_FINISH,
            )
            self._server = uvicorn.Server(config)
            self._thread = threading.Thread(target=self._server.run, args=([listener],), daemon=True)
            self._thread.start()
            self._stack = stack.pop_all()
        self.url = f"http://{_HOST}:{port}/{token}/"
        self.summary: Json = {
            "url": self.url,
            "port": port,
            "path": path,
            "scores": scores,
            "images": images,
            "warnings": browser.scores.warnings if browser.scores else [],
        }

    def __repr__(self) -> str:
        return f"Viewer({self.url!r})"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def wait(self) -> None:
        """Until it is closed, or Ctrl-C is pressed."""
        while self._thread.is_alive():
            self._thread.join(1)

    def close(self) -> None:
        self._server.should_exit = True
        self._thread.join()
        self._stack.close()


def _listen(port: int) -> socket.socket:
    try:
        listener = socket.create_server((_HOST, port))
    except (OSError, OverflowError) as error:
        raise InputError(f"Port {port} can't be used ({error}). Give another --port, or none.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or each answer waits 40 ms for its second packet
    return listener
