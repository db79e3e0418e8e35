"""The study's server: HTTP on loopback, or HTTPS with a self-signed certificate on the local network."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from aiohttp import web

from stereosplat.io.http_server import BackgroundServer
from stereosplat.study.api import StudyApi
from stereosplat.study.bundle import Bundle
from stereosplat.study.database import StudyDatabase, lock_study_directory

_CERTIFICATE_FILENAME = ".certificate.pem"


class StudyServer(BackgroundServer):
    """Serves a study from a background thread until `stop`.

    Args:
        directory: The bundle's directory.
        port: The TCP port, or 0 for any free one.
        lan_address: An IPv4 address of this computer, or ALL_INTERFACES, to serve HTTPS on. None serves HTTP on
            loopback.

    Raises:
        InputError: If the bundle is corrupt or already being served, or the address or port is unavailable.
    """

    def __init__(self, directory: str | Path, port: int = 8000, lan_address: str | None = None) -> None:
        self.directory = Path(directory)
        self.bundle = Bundle.from_directory(self.directory)
        self.bundle.verify_files(self.directory)
        super().__init__(port, lan_address, self.directory / _CERTIFICATE_FILENAME)

    def __repr__(self) -> str:
        return (
            f"Participants open {' or '.join(self.urls)}\n"
            f"You open          {self.urls[0]}/operator with the key {self.operator_key}"
        )

    @contextmanager
    def _open_application(self) -> Iterator[web.Application]:
        with lock_study_directory(self.directory), closing(StudyDatabase(self.directory)) as database:
            self.operator_key = database.operator_key
            yield StudyApi(database).create_application()
