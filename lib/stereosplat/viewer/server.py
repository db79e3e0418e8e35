"""The viewer's HTTP server."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from aiohttp import web
from aiohttp.typedefs import Handler
from platformdirs import user_cache_path

from stereosplat.io.http_server import LOOPBACK_ADDRESS, BackgroundServer, create_file_route
from stereosplat.viewer.site import INDEX_FILE


class ViewerServer(BackgroundServer):
    """Serves the files given to `publish_directory`. The arguments are those of `BackgroundServer`."""

    def __init__(self, port: int, lan_address: str | None = None) -> None:
        self._path_by_url: dict[str, Path] = {}
        super().__init__(port, lan_address, user_cache_path("stereosplat") / "viewer-certificate.pem")

    def publish_directory(self, directory: Path) -> None:
        """Serve the files that `write_site` wrote to `directory`."""
        self._path_by_url |= {path.relative_to(directory).as_posix(): path for path in directory.rglob("[!.]*")}
        self._path_by_url[""] = directory / INDEX_FILE

    @contextmanager
    def _open_application(self) -> Iterator[web.Application]:
        application = web.Application(middlewares=[self._require_own_host])
        application.add_routes([create_file_route(self._path_by_url)])
        yield application

    @web.middleware
    async def _require_own_host(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        """Respond 404 unless the Host header names this server's address, which prevents DNS rebinding."""
        if request.url.host not in ("localhost", LOOPBACK_ADDRESS, *self.lan_hosts):
            raise web.HTTPNotFound
        return await handler(request)
