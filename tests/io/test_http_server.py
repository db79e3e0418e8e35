import urllib.error
import urllib.request
from contextlib import nullcontext
from pathlib import Path

import pytest
from aiohttp import web

from stereosplat.errors import InputError
from stereosplat.io.http_server import LOOPBACK_ADDRESS, BackgroundServer, create_file_route


class FileServer(BackgroundServer):
    def __init__(self, path_by_url, port=0):
        self.path_by_url = path_by_url
        super().__init__(port, lan_address=None, certificate_path=Path("unused.pem"))

    def _open_application(self):
        application = web.Application()
        application.add_routes([create_file_route(self.path_by_url)])
        return nullcontext(application)


def test_listed_file_is_sent_without_timestamps_or_substitution(tmp_path):
    content = bytes(range(256)) * 4096  # several chunks
    (tmp_path / "page.html").write_bytes(content)
    (tmp_path / "page.html.gz").write_bytes(b"stale")
    with FileServer({"": tmp_path / "page.html", "deleted": tmp_path / "deleted"}) as server:
        url = f"http://{LOOPBACK_ADDRESS}:{server.port}/"
        with urllib.request.urlopen(urllib.request.Request(url, headers={"Accept-Encoding": "gzip"})) as response:
            assert response.read() == content
            assert response.headers["Content-Type"] == "text/html"
            assert response.headers["Cache-Control"] == "no-store"
            assert not {"last-modified", "etag", "content-disposition"} & {*map(str.lower, response.headers)}
        for name in ("page.html", "deleted"):
            with pytest.raises(urllib.error.HTTPError, match="404"):
                urllib.request.urlopen(url + name)


def test_unavailable_port_raises_input_error():
    with FileServer({}) as server, pytest.raises(InputError, match=f"Cannot listen on .*:{server.port}"):
        FileServer({}, server.port)
    with pytest.raises(InputError, match="Port 65536 is out of range"):
        FileServer({}, 65536)
