"""Hosting of an aiohttp application in a background thread, for the user study and the viewer."""

import asyncio
import threading
from abc import ABC, abstractmethod
from collections.abc import Mapping
from concurrent.futures import Future
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Self

from aiohttp import BufferedReaderPayload, web

from stereosplat.errors import InputError
from stereosplat.io import lan

LOOPBACK_ADDRESS = "127.0.0.1"
_CONTENT_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".png": "image/png"}


class BackgroundServer(ABC):
    """An HTTP server that runs in a daemon thread from construction until `stop`, or the end of a `with` block.

    Args:
        port: The TCP port, or 0 for any free one. The attribute `port` is the one that was bound.
        lan_address: An IPv4 address of this computer, or `lan.ALL_INTERFACES`, to serve HTTPS on. None serves HTTP on
            loopback.
        certificate_path: Where the self-signed certificate for HTTPS is kept.

    Raises:
        InputError: If the socket cannot be bound. An exception from `_open_application` propagates too.
    """

    port: int

    def __init__(self, port: int, lan_address: str | None, certificate_path: Path) -> None:
        if not 0 <= port < 2**16:
            raise InputError(f"Port {port} is out of range. Choose one from 1024 to 65535.")
        host = lan_address or LOOPBACK_ADDRESS
        self.lan_hosts = lan.list_interface_addresses(lan_address) if lan_address else []
        self._certificate_path = certificate_path
        self._started: Future[None] = Future()
        self._stopped = threading.Event()  # Thread.join, once interrupted by Ctrl-C, reports a live thread as ended
        threading.Thread(target=self._run_event_loop, args=(host, port), daemon=True).start()
        self._started.result()

    @property
    def urls(self) -> list[str]:
        return [f"https://{host}:{self.port}" for host in self.lan_hosts] or [f"http://localhost:{self.port}"]

    @abstractmethod
    def _open_application(self) -> AbstractContextManager[web.Application]:
        """Return a context manager for the application. It is entered and exited in the server's thread."""

    def _run_event_loop(self, host: str, port: int) -> None:
        try:
            asyncio.run(self._serve_until_stopped(host, port))
        except Exception as error:
            self._started.set_exception(error)
        finally:
            self._stopped.set()

    async def _serve_until_stopped(self, host: str, port: int) -> None:
        self._loop = asyncio.get_running_loop()
        self._stop_requested = asyncio.Event()
        with self._open_application() as application:
            runner = web.AppRunner(application, access_log=None, shutdown_timeout=1)
            await runner.setup()
            try:
                ssl_context = lan.create_ssl_context(self._certificate_path, self.lan_hosts) if self.lan_hosts else None
                site = web.TCPSite(runner, host, port, ssl_context=ssl_context)
                try:
                    await site.start()
                except OSError as error:
                    raise InputError(
                        f"Cannot listen on {host}:{port} ({error.strerror}). Choose another port with --port."
                    ) from None
                self.port = runner.addresses[0][1]
                self._started.set_result(None)
                await self._stop_requested.wait()
            finally:
                await runner.cleanup()

    def wait_until_stopped(self) -> None:
        self._stopped.wait()

    def stop(self) -> None:
        if not self._stopped.is_set():
            self._loop.call_soon_threadsafe(self._stop_requested.set)
            self.wait_until_stopped()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()


def create_file_route(path_by_url: Mapping[str, Path]) -> web.RouteDef:
    """Return a catch-all GET route that streams the listed files, and responds 404 to any other URL.

    Args:
        path_by_url: The file for each URL path, without its leading slash. A request's path is only used as a key.
    """

    async def send_file(request: web.Request) -> web.Response:
        path = path_by_url.get(request.match_info["url"])
        if not path or not path.is_file():
            raise web.HTTPNotFound
        # Not web.FileResponse: its Last-Modified and ETag would reveal the order in which a study's options were
        # written, and it substitutes any `.gz` sibling for the file.
        content_type = _CONTENT_TYPES.get(path.suffix, "application/octet-stream")
        body = BufferedReaderPayload(path.open("rb"), disposition=None, content_type=content_type)  # type: ignore[arg-type]
        return web.Response(body=body, headers={"Cache-Control": "no-store"})

    return web.get("/{url:.*}", send_file)
