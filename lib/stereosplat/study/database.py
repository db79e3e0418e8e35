"""The SQLite database of a study's participants and answers."""

import itertools
import json
import os
import secrets
import sqlite3
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
from filelock import FileLock, Timeout

from stereosplat.errors import InputError, validate_choices, wrap_read_errors
from stereosplat.study.bundle import (
    BUNDLE_FILENAME,
    DATABASE_FILENAME,
    LOCK_FILENAME,
    RESTORE_HINT,
    Bundle,
    compute_sha256,
)
from stereosplat.study.design import Condition
from stereosplat.study.head_paths import decode_head_log
from stereosplat.study.messages import AnswerRequest
from stereosplat.study.participant import INCLUDED_STATUSES, AnswerConflictError, Participant
from stereosplat.study.schedule import Step, build_schedule

DATABASE_FORMAT = 1
# A commit needs one fsync with a write-ahead log, and three with a rollback journal.
_PRAGMAS = "journal_mode = WAL", "synchronous = FULL", "fullfsync = ON", "secure_delete = ON"
_TABLES = (
    "study (format, bundle_sha256, tag, operator_key)",
    "participants (number INTEGER PRIMARY KEY, name UNIQUE, pilot, condition, slot, code UNIQUE, token UNIQUE, steps)",
    "answers (participant, step, answer, time, PRIMARY KEY (participant, step))",
)
# These are created empty where missing, and a reader can ignore them, so they are part of format 1.
# A release that would not erase head_logs cannot open the bundles that fill it.
_OPTIONAL_TABLES = (
    "exports (path PRIMARY KEY, sha256)",
    "pending_erasures (name PRIMARY KEY)",
    "head_logs (participant, step, content, PRIMARY KEY (participant, step))",
)
_BUSY_TIMEOUT_MS = 30_000
_ERASURE_BUSY_TIMEOUT_MS = 1_000  # waiting for a lock blocks the server's event loop
_PILOT_SEED_OFFSET = 10**6  # so that pilots do not change the schedules of real participants


class StudyDatabase:
    """A connection to answers.sqlite in `directory`, which is created on first use. Use it from one thread.

    Raises:
        InputError: If the database is unreadable, has a later format, or belongs to a different study.json.
    """

    def __init__(self, directory: Path) -> None:
        self.bundle = Bundle.from_directory(directory)
        self.path = directory / DATABASE_FILENAME
        self._participant_cache: dict[str, Participant] = {}
        self._cached_data_version = None
        bundle_path = directory / BUNDLE_FILENAME
        bundle_digest = compute_sha256(json.dumps(json.loads(bundle_path.read_bytes())).encode())
        with wrap_read_errors(self.path, RESTORE_HINT):
            if not self.path.exists():
                self.path.touch(0o600)
            self._connection = sqlite3.connect(self.path, isolation_level=None, timeout=_BUSY_TIMEOUT_MS / 1000)
            for pragma in _PRAGMAS:
                self._connection.execute(f"PRAGMA {pragma}")
            if not self._connection.execute("SELECT 1 FROM sqlite_master").fetchone():
                self._create_schema(bundle_digest)
            study_row = self._connection.execute("SELECT * FROM study").fetchone()
            format_version, expected_digest, self.tag, self.operator_key = study_row
        if format_version > DATABASE_FORMAT:
            raise InputError(f"{self.path} has format {format_version}, from a later stereosplat. Upgrade to open it.")
        if bundle_digest != expected_digest:
            raise InputError(f"{bundle_path} has changed since {DATABASE_FILENAME} was created. {RESTORE_HINT}")
        with wrap_read_errors(self.path, "Close any other program that has it open."):
            schema = "main" if os.access(self.path, os.W_OK) else "temp"  # a read-only copy can still be exported
            for table in _OPTIONAL_TABLES:
                self._connection.execute(f"CREATE TABLE IF NOT EXISTS {schema}.{table}")

    def _create_schema(self, bundle_digest: str) -> None:
        # The tag prefixes participants' names, which keeps them unique when studies are pooled.
        tag = "".join(secrets.choice("BCDFGHJKLMNPQRSTVWXZ") for _ in range(4))
        with self.transaction():
            for table in _TABLES:
                self._connection.execute(f"CREATE TABLE {table}")
            row = DATABASE_FORMAT, bundle_digest, tag, secrets.token_hex(12)
            self._connection.execute("INSERT INTO study VALUES (?, ?, ?, ?)", row)

    def close(self) -> None:
        self._connection.close()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Hold the write lock. Commit durably on exit, or roll back and invalidate the cache on an exception."""
        self._connection.execute("BEGIN IMMEDIATE")
        try:
            with self._connection:
                yield
        except BaseException:
            self._cached_data_version = None
            raise

    def get_participants(self) -> dict[str, Participant]:
        """Return the participants by token. The result is cached until another connection writes."""
        data_version = self._connection.execute("PRAGMA data_version").fetchone()
        if data_version != self._cached_data_version:
            self._participant_cache = self._read_participants()
            self._cached_data_version = data_version
        return self._participant_cache

    def _read_participants(self) -> dict[str, Participant]:
        # Answers are read first, so that a concurrent enrolment cannot leave one without its participant.
        answer_rows = self._connection.execute("SELECT * FROM answers ORDER BY rowid").fetchall()
        participant_rows = self._connection.execute("SELECT * FROM participants")
        by_number = {}
        for number, name, pilot, condition, slot, code, token, steps_json in participant_rows:
            steps = [Step(**step) for step in json.loads(steps_json)]
            by_number[number] = Participant(number, name, bool(pilot), condition, slot, code, token, steps)
        for number, step_index, answer_json, timestamp in answer_rows:
            if (participant := by_number[number]).steps:
                participant.answers[step_index] = json.loads(answer_json)
                participant.timestamps[step_index] = timestamp
        return {participant.token: participant for participant in by_number.values()}

    def enrol_participant(self, condition: Condition | None = None, pilot: bool = False) -> Participant:
        """Add a participant in the lowest free counterbalancing slot, and generate their schedule.

        Args:
            condition: For a between-participants design. None draws among the conditions with the fewest participants.
            pilot: Pilots are numbered, counterbalanced and exported separately.
        """
        design = self.bundle.design
        if condition and design.assignment == "within":
            raise InputError(f"Cannot assign the condition {condition} in a within-participants design. Omit it.")
        validate_choices("condition", [condition] if condition else [], design.conditions)
        with self.transaction():
            participants = list(self.get_participants().values())
            cohort = [other for other in participants if other.pilot == pilot]
            used_slots = {(other.condition, other.slot) for other in cohort if other.status in INCLUDED_STATUSES}
            seed = len(cohort) + 1 + (_PILOT_SEED_OFFSET if pilot else 0)
            if not condition and design.assignment == "between":
                group_sizes = Counter(name for name, _ in used_slots)
                order = np.random.default_rng([design.seed, 2, seed]).permutation(len(design.conditions))
                condition = min((design.conditions[index] for index in order), key=lambda name: group_sizes[name])
            slot = next(slot for slot in itertools.count() if (condition, slot) not in used_slots)
            code = _generate_code({other.code for other in participants})
            name = f"{self.get_name_prefix(pilot)}{len(cohort) + 1:03}"
            row = len(participants) + 1, name, pilot, condition, slot, code, secrets.token_urlsafe(16)
            participant = Participant(*row, build_schedule(self.bundle, condition, slot, seed))
            steps_json = json.dumps([asdict(step) for step in participant.steps])
            self._connection.execute("INSERT INTO participants VALUES (?, ?, ?, ?, ?, ?, ?, ?)", (*row, steps_json))
            self._participant_cache[participant.token] = participant
        return participant

    def get_name_prefix(self, pilot: bool) -> str:
        """Return the part of a participant's name that precedes their number."""
        return f"{self.tag}-pilot-" if pilot else f"{self.tag}-"

    def record_answer(self, token: str, request: AnswerRequest) -> None:
        """Insert an answer, idempotently. Call it within `transaction`.

        Raises:
            AnswerConflictError: If the answer does not match the schedule. Nothing is written.
        """
        participant = self.get_participants()[token]
        participant.validate_answer(request)
        if request.step not in participant.answers:
            answer = request.answer.model_dump(mode="json")
            timestamp = datetime.now(UTC).isoformat(timespec="seconds")
            row = participant.number, request.step, json.dumps(answer), timestamp
            self._connection.execute("INSERT INTO answers VALUES (?, ?, ?, ?)", row)
            participant.answers[request.step] = answer
            participant.timestamps[request.step] = timestamp

    def record_head_log(self, token: str, step_index: int, content: bytes) -> None:
        """Insert the head log of an answered trial, unless it has one.

        Raises:
            InputError: If the log is malformed.
            AnswerConflictError: If it is not the log of the recorded answer, as when two devices answered one trial.
        """
        duration_ms = decode_head_log(content)[-1, 0]
        with self.transaction():
            participant = self.get_participants()[token]
            answer = participant.answers.get(step_index, {})
            if "tracking" not in answer or abs(answer["response_ms"] - duration_ms) > 1:
                raise AnswerConflictError(f"Step {step_index} has no answer with tracking after {duration_ms:.0f} ms.")
            if participant.steps[step_index].is_main_trial:
                row = participant.number, step_index, content
                self._connection.execute("INSERT OR IGNORE INTO head_logs VALUES (?, ?, ?)", row)

    def read_head_logs(self, participant: Participant) -> dict[int, bytes]:
        """Return the participant's head logs by step index."""
        query = "SELECT step, content FROM head_logs WHERE participant = ?"
        return dict(self._connection.execute(query, (participant.number,)))

    def delete_answers(self, participant_name: str) -> None:
        """Delete a participant's answers, head logs and schedule. The erasure is pending until `finish_erasure`.

        Their row stays, so that their number is never reused. `withdrawal.withdraw_participant` is the whole erasure.
        """
        with self._use_short_busy_timeout(), self.transaction():
            numbers = {participant.name: participant.number for participant in self.get_participants().values()}
            validate_choices("participant", [participant_name], numbers)
            for table in ("answers", "head_logs"):
                self._connection.execute(f"DELETE FROM {table} WHERE participant = ?", (numbers[participant_name],))
            self._connection.execute("UPDATE participants SET steps = '[]' WHERE name = ?", (participant_name,))
            self._connection.execute("INSERT OR IGNORE INTO pending_erasures VALUES (?)", (participant_name,))
            self._cached_data_version = None

    def purge_deleted_rows(self) -> None:
        """Remove deleted rows from free pages and the write-ahead log. Raises sqlite3.Error if that is blocked."""
        with self._use_short_busy_timeout():
            self._connection.execute("VACUUM")
            if self._connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
                raise sqlite3.OperationalError("another program is reading it")

    def finish_erasure(self, participant_name: str) -> None:
        self._connection.execute("DELETE FROM pending_erasures WHERE name = ?", (participant_name,))

    def get_pending_erasures(self) -> list[str]:
        return [name for (name,) in self._connection.execute("SELECT name FROM pending_erasures ORDER BY name")]

    def register_export(self, path: Path, digest: str) -> None:
        self._connection.execute("INSERT OR REPLACE INTO exports VALUES (?, ?)", (str(path.resolve()), digest))

    def get_exports(self) -> dict[Path, str]:
        """Return the absolute path of each exported file, with the SHA-256 of what was written."""
        return {Path(path): digest for path, digest in self._connection.execute("SELECT * FROM exports")}

    def checkpoint_wal(self) -> None:
        """Copy the write-ahead log into the main file, which a user may back up without the log."""
        self._connection.execute("PRAGMA wal_checkpoint(PASSIVE)")

    @contextmanager
    def _use_short_busy_timeout(self) -> Iterator[None]:
        self._connection.execute(f"PRAGMA busy_timeout = {_ERASURE_BUSY_TIMEOUT_MS}")
        try:
            yield
        finally:
            self._connection.execute(f"PRAGMA busy_timeout = {_BUSY_TIMEOUT_MS}")


def has_participants(directory: Path) -> bool:
    if not (directory / DATABASE_FILENAME).exists():
        return False
    with closing(StudyDatabase(directory)) as database:
        return bool(database.get_participants())


@contextmanager
def lock_study_directory(directory: Path) -> Iterator[None]:
    """Hold the exclusive lock for building or serving a study. Raises InputError if it is already held."""
    try:
        lock = FileLock(directory / LOCK_FILENAME).acquire(blocking=False)
    except Timeout:
        raise InputError(f"{directory} is already being served or built. Stop that process first.") from None
    with lock:
        yield


def _generate_code(used_codes: set[str]) -> str:
    while True:
        if (code := f"{secrets.randbelow(10**8):08}") not in used_codes:
            return code
