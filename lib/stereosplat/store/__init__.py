"""A content-addressed cache of stage results: a stage runs once for the same hyperparameters and input contents."""

import dataclasses
import json
import logging
import shutil
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from stereosplat.io.outputs import atomic_write, flush_file, remove_stale_temporaries, temporary_directory
from stereosplat.store import legacy_validation, migration
from stereosplat.store.keys import compute_cache_key, list_files, stat_files, to_canonical_json

__all__ = ["Store", "compute_cache_key", "is_intact", "list_files", "stat_files"]

FORMAT_VERSION = 2
SIZES_FILE = ".sizes.json"  # hidden, so that it is in no key of a stage that reads this entry
log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Store:
    """A directory of entries, `<root>/<stage>/<key>/`, which several processes may share."""

    root: Path

    def __init__(self, root: str | Path) -> None:
        object.__setattr__(self, "root", Path(root))

    def get_directory(self, stage: str, version: int, inputs: dict[str, Any]) -> Path:
        """Return the directory of an entry, which need not exist. `is_intact` tells whether it can be read."""
        return self._locate_entry(stage, version, inputs)[0]

    def get_or_compute(
        self,
        stage: str,
        version: int,
        inputs: dict[str, Any],
        build: Callable[[Path], None],
        *,
        resumable: bool = False,
    ) -> Path:
        """Return the directory of an entry, building it first if it is missing or damaged.

        Args:
            stage: The name of the computation.
            version: Raised whenever a change of code alters the stage's output.
            inputs: Everything that the output depends on. Paths and arrays count by their contents.
            build: Writes the output into the directory that it is given, which is renamed on success.
            resumable: Whether `build` gets the files that an interrupted call left, or an empty directory.
        """
        directory, recipe = self._locate_entry(stage, version, inputs)
        if is_intact(directory):
            return directory
        directory.parent.mkdir(parents=True, exist_ok=True)
        with _hold_lock(directory.with_suffix(".lock")):
            if is_intact(directory):
                return directory
            if directory.exists():
                log.warning("%s has a missing or truncated file. Computing it again.", directory)
                with temporary_directory(directory.parent) as trash_directory:
                    directory.rename(trash_directory / directory.name)
            partial_directory = directory.with_suffix(".partial")
            if partial_directory.exists() and not resumable:
                shutil.rmtree(partial_directory)
            partial_directory.mkdir(exist_ok=True)
            _remove_truncated_checkpoints(partial_directory)
            (partial_directory / "recipe.json").write_text(to_canonical_json(recipe))
            build(partial_directory)
            remove_stale_temporaries(partial_directory)
            for file in list_files(partial_directory):
                flush_file(file)
            _record_sizes(partial_directory)
            partial_directory.rename(directory)
        return directory

    def get_or_compute_values(
        self, stage: str, version: int, inputs: dict[str, Any], compute: Callable[[], list[float]]
    ) -> list[float]:
        """Like `get_or_compute`, for a result that is a list of numbers."""

        def build(directory: Path) -> None:
            (directory / "values.json").write_text(json.dumps(compute()))

        return json.loads((self.get_or_compute(stage, version, inputs, build) / "values.json").read_bytes())

    def _locate_entry(self, stage: str, version: int, inputs: dict[str, Any]) -> tuple[Path, dict[str, Any]]:
        """Return the entry's directory and recipe: those of format 1 if the store holds such an entry."""
        recipe = {"format": FORMAT_VERSION, "stage": stage, "version": version, "inputs": inputs}
        recipe = json.loads(to_canonical_json(recipe))
        legacy_recipe = migration.to_format_1(recipe)
        legacy_directory = self.root / stage / compute_cache_key(legacy_recipe)
        # An entry is renamed from the first of these to the second, so this order cannot miss it.
        if legacy_directory.with_suffix(".partial").exists() or legacy_directory.exists():
            return legacy_directory, legacy_recipe
        return self.root / stage / compute_cache_key(recipe), recipe


def is_intact(directory: Path) -> bool:
    """Return whether a store entry exists, with every file at the size recorded when it was built.

    An entry without recorded sizes is validated by its files' structure, once, and its sizes are then recorded.
    """
    try:
        if (directory / SIZES_FILE).exists():
            sizes = json.loads((directory / SIZES_FILE).read_bytes())
            return all((directory / name).stat().st_size == size for name, size in sizes.items())
    except FileNotFoundError, ValueError:
        return False
    if not (directory.is_dir() and legacy_validation.is_complete(directory, list_files(directory))):
        return False
    with suppress(OSError):  # the store may be read-only
        _record_sizes(directory)
    return True


def _record_sizes(directory: Path) -> None:
    sizes = {file.relative_to(directory).as_posix(): file.stat().st_size for file in list_files(directory)}
    with atomic_write(directory / SIZES_FILE) as temporary_path:
        temporary_path.write_text(json.dumps(sizes))


def _remove_truncated_checkpoints(directory: Path) -> None:
    """A PyTorch checkpoint is a zip archive, whose index is at its end."""
    for path in directory.glob("*.pt"):
        if not zipfile.is_zipfile(path):
            log.warning("%s is truncated. Starting again without it.", path)
            path.unlink()


@contextmanager
def _hold_lock(path: Path) -> Iterator[None]:
    lock = FileLock(path)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        log.info("Waiting for another process that is computing %s", path.with_suffix(""))
        lock.acquire()
    try:
        yield
    finally:
        lock.release()
