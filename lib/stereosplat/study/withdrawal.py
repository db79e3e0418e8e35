"""Erasing a participant from a study's database and exports, and finding the copies that remain."""

import mmap
import re
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from zipfile import BadZipFile, ZipFile

from stereosplat.errors import InputError
from stereosplat.study.database import StudyDatabase
from stereosplat.study.export import (
    ANALYSED_DIRECTORIES,
    RESPONSES_DIRECTORY,
    get_default_export_path,
    remove_participant_rows,
)

_ZIP_SUFFIXES = ".xlsx", ".xlsm", ".ods"
_SEARCHED_SUFFIXES = (*_ZIP_SUFFIXES, ".csv", ".tsv", ".txt", ".tex", ".html", ".ipynb", ".sqlite", ".sqlite-wal")
_SKIPPED_DIRECTORIES = "raw", "store", "files", "node_modules"  # images and models, and a study's stimuli
_MAX_SEARCH_DEPTH = 4
_MAX_SEARCHED_BYTES = 100_000_000  # of each part of a workbook


@dataclass(frozen=True)
class WithdrawalResult:
    """The outcome of `withdraw_participant`. The erasure is complete if `failures` is empty."""

    participant_name: str
    database_path: Path
    export_paths: list[Path]  # every path to which the study is, or may have been, exported
    rewritten_paths: list[Path]
    failures: list[str]

    def format_report(self) -> str:
        """Return the report for the operator. This searches the disk for remaining copies."""
        name = self.participant_name
        if self.failures:
            lines = [f"The erasure of {name} is INCOMPLETE. Resolve the following, then withdraw {name} again:"]
            lines += [f"- {failure}" for failure in self.failures]
        else:
            lines = [f"Erased {name} from {self.database_path}."]
        lines += [f"Rewrote {path} without their rows." for path in self.rewritten_paths]
        if copies := self.find_remaining_copies():
            lines.append(f"These files still contain {name}. `make all` rebuilds its reports; replace the others:")
            lines += [f"- {path}" for path in copies]
        lines.append(
            "Also replace any backup of the study, output of `stereosplat analyse` or shared archive made before now."
        )
        return "\n".join(lines)

    def find_remaining_copies(self) -> list[Path]:
        """Return the files that contain the participant's name, beside an export or in a project that holds one."""
        depth_by_directory = {path.parent: 0 for path in self.export_paths}
        for path in self.export_paths:
            if path.parent.parts[-2:] == RESPONSES_DIRECTORY.parts and path.parents[1].is_dir():
                depth_by_directory[path.parents[2]] = _MAX_SEARCH_DEPTH
        files = {file for directory, depth in depth_by_directory.items() for file in _list_files(directory, depth)}
        files -= {
            self.database_path,
            self.database_path.with_suffix(".sqlite-wal"),
        }  # these keep the name, and no answers
        return sorted(file for file in files if _contains_participant(file, self.participant_name))


def _contains_participant(path: Path, participant_name: str) -> bool:
    pattern = re.compile(re.escape(participant_name).encode() + rb"(?!\d)")
    return any(pattern.search(content) is not None for content in _read_contents(path))


def withdraw_participant(database: StudyDatabase, participant_name: str) -> WithdrawalResult:
    """Erase the participant from the database and from each export. Repeating it retries whatever failed."""
    database_path = database.path.resolve()
    try:
        database.delete_answers(participant_name)
    except sqlite3.Error as error:
        raise InputError(
            f"No data of {participant_name} was erased: cannot write {database_path} ({error}). "
            "Close any program that has it open, and withdraw again."
        ) from None

    export_paths = _get_export_paths(database)
    rewritten_paths = []
    failures = []
    for path in export_paths:
        try:
            if path.exists() and remove_participant_rows(database, path, participant_name):
                rewritten_paths.append(path)
        except (InputError, OSError, sqlite3.Error) as error:
            failures.append(f"{path} could not be rewritten ({error}). Close it, or correct its permissions.")
    try:
        database.purge_deleted_rows()
        if not failures:
            database.finish_erasure(participant_name)
    except sqlite3.Error as error:
        failures.append(
            f"{database_path} still contains deleted answers ({error}). Close any program that has it open."
        )
    return WithdrawalResult(participant_name, database_path, export_paths, rewritten_paths, failures)


def validate_erased(database: StudyDatabase, responses_directory: Path) -> None:
    """Raise InputError if the ratings or head paths in `responses_directory` name a participant who has withdrawn."""
    participants = database.get_participants().values()
    names = [participant.name for participant in participants if participant.status == "withdrawn"]
    for format_name in ("ratings", "head_paths"):
        for path in _list_files(responses_directory / ANALYSED_DIRECTORIES[format_name], max_depth=0):
            if name := next((name for name in names if _contains_participant(path, name)), None):
                raise InputError(
                    f"{path} holds data of {name}, who has withdrawn from {database.path.parent}. "
                    "Export the study again or delete their rows, then run `make all`."
                )


def _get_export_paths(database: StudyDatabase) -> list[Path]:
    """Return the registered exports, and the default ones of the working directory and of the study's project."""
    study_directory = database.path.parent.resolve()
    project_directories = [Path.cwd()]
    if study_directory.parent.parts[-2:] == ("data", "studies"):
        project_directories.append(study_directory.parents[2])
    default_paths = [
        directory / get_default_export_path(study_directory, format_name)
        for directory in project_directories
        for format_name in ANALYSED_DIRECTORIES
    ]
    return list(dict.fromkeys([*default_paths, *database.get_exports()]))


def _list_files(directory: Path, max_depth: int) -> Iterator[Path]:
    for parent, subdirectories, names in directory.walk():
        is_deepest = len(parent.relative_to(directory).parts) == max_depth
        subdirectories[:] = [name for name in subdirectories if not is_deepest and _is_searched(name)]
        paths = (parent / name for name in names if name.lower().endswith(_SEARCHED_SUFFIXES))
        yield from (path.resolve() for path in paths if path.is_file())


def _is_searched(directory_name: str) -> bool:
    is_hidden = directory_name.startswith(".") and directory_name != ".ipynb_checkpoints"
    return not is_hidden and directory_name not in _SKIPPED_DIRECTORIES


def _read_contents(path: Path) -> Iterable[bytes | mmap.mmap]:
    """Yield the bytes of a file, or of each part of a workbook. An unreadable or empty file yields nothing."""
    with suppress(OSError, ValueError, BadZipFile), path.open("rb") as file:
        if path.suffix.lower() not in _ZIP_SUFFIXES:
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
                yield content
            return
        with ZipFile(file) as workbook:
            for name in workbook.namelist():
                with workbook.open(name) as part:
                    yield part.read(_MAX_SEARCHED_BYTES)
