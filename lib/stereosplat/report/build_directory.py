"""The files of one build under figures/: a directory for each notebook, the pages, the manuscript and the archive."""

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

import nbformat
from filelock import FileLock
from nbformat import NotebookNode

from stereosplat.errors import wrap_read_errors
from stereosplat.io.outputs import OutputDirectory
from stereosplat.report.manuscript import DOCUMENT_FILES
from stereosplat.store import list_files

INDEX_NAME = "index.html"


@dataclass(frozen=True)
class BuildDirectory:
    """The outputs under `path`. Each has a manifest, whose `key` is the fingerprint of its inputs."""

    path: Path

    def get_lock(self) -> FileLock:
        """Return the lock that serializes building and sharing."""
        return FileLock(self.path / ".lock")

    def get_notebook_output(self, stem: str) -> OutputDirectory:
        """Return the output that holds one executed notebook, its figures and its tables."""
        names = [f"{stem}.ipynb"]
        return OutputDirectory(self.path / stem, "report", names, read_legacy_files=_list_legacy_notebook_files)

    def get_pages_output(self, stems: Iterable[str] = ()) -> OutputDirectory:
        """Return the output that holds the index and the HTML pages of the notebooks `stems`."""
        names = [*(f"{stem}.html" for stem in stems), INDEX_NAME]
        return OutputDirectory(self.path / "reports", "report", names, read_legacy_files=_list_legacy_pages)

    def get_manuscript_output(self) -> OutputDirectory:
        """Return the output that holds the LaTeX sources."""
        return OutputDirectory(self.path / "manuscript", "report", DOCUMENT_FILES)

    def get_archive_output(self) -> OutputDirectory:
        """Return the output that holds `archive_path`."""
        return OutputDirectory(self.path, "share", [], read_legacy_files=self._list_legacy_archive)

    @property
    def archive_path(self) -> Path:
        return self.path / f"stereosplat-{self.path.name}.zip"

    def read_notebook(self, stem: str) -> NotebookNode:
        """Read an executed notebook."""
        path = self.path / stem / f"{stem}.ipynb"
        with wrap_read_errors(path, "Delete it, and run `make all`."):
            return nbformat.read(path, as_version=4)

    def delete_notebook_outputs(self, except_stems: Iterable[str]) -> None:
        """Delete the outputs of all notebooks not in `except_stems`, including renamed and removed ones."""
        directories = [path for path in self.path.glob("[0-9]*/") if not path.is_symlink()]
        for stem in {path.name for path in directories} - {*except_stems}:
            output = self.get_notebook_output(stem)
            if output.manifest_path.exists() or _list_legacy_notebook_files(output.path):
                clear_output(output)
                for path in output.path.glob(".stereosplat*.*"):  # the manifest and the lock
                    path.unlink(missing_ok=True)
                with suppress(OSError):  # it holds a user's files
                    output.path.rmdir()

    def _list_legacy_archive(self, _directory: Path) -> list[str] | None:
        with suppress(OSError, BadZipFile), ZipFile(self.archive_path) as archive:
            if f"{self.archive_path.stem}/{INDEX_NAME}" in archive.namelist():
                return [self.archive_path.name]
        return None


def read_manifest(output: OutputDirectory) -> dict[str, Any]:
    """Return the manifest, or {} if there is none."""
    with wrap_read_errors(output.manifest_path, "Delete its directory, and run `make all`."):
        return {**json.loads(output.manifest_path.read_bytes())} if output.manifest_path.exists() else {}


def is_current(output: OutputDirectory, key: str) -> bool:
    """Return whether `output` was built from the fingerprint `key`, and all its files still exist."""
    manifest = read_manifest(output)
    return manifest.get("key") == key and all((output.path / name).is_file() for name in manifest["files"])


def clear_output(output: OutputDirectory, metadata: dict[str, Any] | None = None) -> None:
    """Delete the files that the manifest lists, and record `metadata` in the emptied manifest."""
    with output.replace_files(metadata):
        pass


def _list_legacy_notebook_files(directory: Path) -> list[str] | None:
    """List the outputs of a release without manifests. It wrote the notebook last, so newer files are the user's."""
    notebook_path = directory / f"{directory.name}.ipynb"
    if not (notebook_path.is_file() and b'"papermill"' in notebook_path.read_bytes()):
        return None
    end_time_ns = notebook_path.stat().st_mtime_ns
    files = [path for path in list_files(directory) if path.stat().st_mtime_ns <= end_time_ns]
    marker_paths = [path for path in directory.iterdir() if re.fullmatch(r"\.[0-9a-f]{20}", path.name)]
    return [path.relative_to(directory).as_posix() for path in files + marker_paths]


def _list_legacy_pages(directory: Path) -> list[str] | None:
    paths = [*directory.glob(INDEX_NAME), *directory.glob("[0-9]*.html")]
    return [path.name for path in paths if " · stereosplat</title>".encode() in path.read_bytes()] or None
