import ssl
import urllib.error
import urllib.request

import pytest

from stereosplat.viewer import server as server_module
from stereosplat.viewer.server import ViewerServer


@pytest.mark.parametrize("lan_address", [None, "127.0.0.1"])
def test_only_published_files_are_served_and_only_for_the_own_host_header(tmp_path, monkeypatch, lan_address):
    monkeypatch.setattr(server_module, "user_cache_path", lambda _: tmp_path / "cache")
    (tmp_path / "site").mkdir()
    for name in ("site/index.html", "site/.manifest", "notes.txt"):
        (tmp_path / name).write_text(name)
    with ViewerServer(0, lan_address) as server:
        server.publish_directory(tmp_path / "site")
        [url] = server.urls
        assert url.startswith("https://" if lan_address else "http://")
        context = lan_address and ssl.create_default_context(cafile=tmp_path / "cache/viewer-certificate.pem")
        assert urllib.request.urlopen(url, context=context).read() == b"site/index.html"
        for path, host in [("../notes.txt", "localhost"), (".manifest", "localhost"), ("index.html", "example.org")]:
            request = urllib.request.Request(f"{url}/{path}", headers={"Host": host})
            with pytest.raises(urllib.error.HTTPError, match="404"):
                urllib.request.urlopen(request, context=context)
