"""Export of a study's tables as CSV files."""

import csv
import io
import re
import shutil
import sqlite3
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import pandas as pd

from stereosplat.errors import InputError, validate_choices, wrap_read_errors
from stereosplat.io.outputs import atomic_write
from stereosplat.io.text import format_csv
from stereosplat.study import tables
from stereosplat.study.bundle import Bundle, compute_sha256
from stereosplat.study.database import StudyDatabase
from stereosplat.study.participant import INCLUDED_STATUSES

EXPORT_FORMATS = {
    "responses": tables.build_response_table,
    "pwcmp": tables.build_pwcmp_table,
    "participants": tables.build_participant_table,
    "ratings": tables.build_rating_table,
    "head_paths": tables.build_head_path_table,
}
RESPONSES_DIRECTORY = Path("data/responses")
# The formats that the notebooks read, and their directories within RESPONSES_DIRECTORY.
ANALYSED_DIRECTORIES = {"responses": Path(), "ratings": Path("ratings"), "head_paths": Path("head_paths")}
_LEADING_COLUMN_COUNT = 7  # every release has written these, in the same order


def get_default_export_path(
    study_directory: Path, format_name: str = "responses", responses_directory: Path = RESPONSES_DIRECTORY
) -> Path:
    """Return where the notebooks read a format of ANALYSED_DIRECTORIES. The default is relative to the project."""
    return responses_directory / ANALYSED_DIRECTORIES[format_name] / f"{study_directory.resolve().name}.csv"


def export_analysed_tables(study_directory: Path, responses_directory: Path = RESPONSES_DIRECTORY) -> str:
    """Export the responses, and the ratings and head paths if the design has them. Return a description."""
    design = Bundle.from_directory(study_directory).design
    is_recorded = {"responses": True, "ratings": bool(design.ratings), "head_paths": design.shows_models}
    descriptions = []
    for format_name in filter(is_recorded.get, ANALYSED_DIRECTORIES):
        path = get_default_export_path(study_directory, format_name, responses_directory)
        table = export_table(study_directory, path, format_name)
        if format_name == "responses" or path.exists():
            descriptions.append(describe_export(study_directory, path, table))
    return "\n".join(descriptions)


def export_table(
    study_directory: Path, output_path: Path, format_name: str = "responses", pilot: bool = False
) -> pd.DataFrame:
    """Write one of the study's tables as CSV, and return it. An empty table creates no file.

    Args:
        study_directory: The bundle's directory.
        output_path: A new file, or an unedited earlier export of the same table of the same study.
        format_name: A key of EXPORT_FORMATS.
        pilot: Export the pilot runs instead of the real participants.

    Raises:
        InputError: If `output_path` is any other file, or would have the table analysed as real responses when it
            is not, or if the database is locked.
    """
    validate_choices("format", [format_name], EXPORT_FORMATS)
    for name, directory in ANALYSED_DIRECTORIES.items():
        if output_path.resolve().parent.match(str(RESPONSES_DIRECTORY / directory)) and (pilot or format_name != name):
            raise InputError(f"Every table in {output_path.parent} is analysed as real {name}. Choose another --out.")
    try:
        # The transaction prevents a withdrawal between reading the rows and writing them.
        with closing(StudyDatabase(study_directory)) as database, database.transaction():
            table = EXPORT_FORMATS[format_name](database, pilot)
            if output_path.exists():
                _validate_replaceable(output_path, list(table), database.get_name_prefix(pilot), database.get_exports())
            if len(table) or output_path.exists():
                content = format_csv(table).encode()
                database.register_export(output_path, compute_sha256(content))
                _write_export(output_path, content)
    except sqlite3.Error as error:
        raise InputError(
            f"Cannot export {study_directory} ({error}). Close any program that has its database open."
        ) from None
    return table


def describe_export(study_directory: Path, path: Path, table: pd.DataFrame, pilot: bool = False) -> str:
    """Summarize the `table` that `export_table` wrote to `path`: its size, unfinished sessions and exclusions."""
    if path.exists():
        lines = [f"Wrote {len(table)} rows from {table.iloc[:, 0].nunique()} participants to {path}"]
    else:
        lines = [f"Wrote no file: there are no {'pilot' if pilot else 'real'} answers yet"]
    if "status" in table or "when" in table or "time_ms" in table:  # not a table of trials
        return lines[0]
    if "low_frame_rate" in table and (flagged_count := table["low_frame_rate"].sum()):
        lines.append(f"Trials under the design's min_fps, marked low_frame_rate=True: {flagged_count}")
    if "fps_a" in table and (missing_count := table["fps_a"].count() - table["head_offset_max_m"].count()):
        lines.append(f"Trials of the condition free without a head path: {missing_count}")
    if len(unfinished := table[~table["finished"].astype(bool)]):
        participant_count = unfinished.iloc[:, 0].nunique()
        lines.append(f"Unfinished sessions, marked finished=False: {participant_count} ({len(unfinished)} rows)")
    excluded_counts: Counter[str] = Counter()
    with closing(StudyDatabase(study_directory)) as database:
        for participant in database.get_participants().values():
            if participant.pilot and not pilot:
                excluded_counts["pilot"] += 1
            elif participant.pilot == pilot and participant.status not in INCLUDED_STATUSES:
                excluded_counts[participant.status] += 1
    if excluded_counts:
        lines.append(f"Excluded: {', '.join(f'{count} {reason}' for reason, count in excluded_counts.items())}")
    return "\n".join(lines)


def remove_participant_rows(database: StudyDatabase, path: Path, participant_name: str) -> bool:
    """Rewrite the export at `path` without the participant's rows. Return whether it had any."""
    with database.transaction():
        if not any(row[:1] == [participant_name] for row in _read_rows(path)):
            return False
        buffer = io.StringIO()
        kept_rows = (row for row in _read_rows(path) if row[:1] != [participant_name])
        csv.writer(buffer, lineterminator="\n").writerows(kept_rows)
        content = buffer.getvalue().encode(errors="surrogateescape")
        if not _is_edited(path, database.get_exports()):
            database.register_export(path, compute_sha256(content))
        _write_export(path, content)
    return True


def _validate_replaceable(path: Path, columns: list[str], name_prefix: str, digests: dict[Path, str]) -> None:
    rows = _read_rows(path)
    header = next(rows, [])
    names = {row[0] if row else "" for row in rows}
    has_same_format = header[:_LEADING_COLUMN_COUNT] == columns[:_LEADING_COLUMN_COUNT] and {*header} <= {*columns}
    has_same_format |= header == ["participant"] and not names  # an empty table of participants, from format 1
    if not (has_same_format and all(re.fullmatch(rf"{name_prefix}\d+", name) for name in names)):
        raise InputError(f"{path} exists and is not an earlier export of this table. Move it, or choose another file.")
    if _is_edited(path, digests):
        raise InputError(f"{path} has been edited since it was exported. Move it, or choose another file.")


def _is_edited(path: Path, digests: dict[Path, str]) -> bool:
    return digests.get(path.resolve()) not in (None, compute_sha256(path.read_bytes()))


def _read_rows(path: Path) -> Iterator[list[str]]:
    with (
        wrap_read_errors(path, "Move it, or correct its permissions."),
        path.open(encoding="utf-8-sig", errors="surrogateescape", newline="") as file,
    ):
        yield from csv.reader(file)


def _write_export(path: Path, content: bytes) -> None:
    """Write through a symbolic link, and keep the permissions of the file that is replaced."""
    with atomic_write(path.resolve()) as temporary_path:
        temporary_path.write_bytes(content)
        if path.exists():
            shutil.copymode(path, temporary_path)
