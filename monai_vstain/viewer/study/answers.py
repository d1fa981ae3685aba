"""``answers.sqlite``: every answer as it was given. Rows are only ever added."""

from __future__ import annotations

import json
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from monai_vstain.utils import InputError, refuse_newer

FORMAT_VERSION = 1
ANSWERS_FILE = "answers.sqlite"
_SCHEMA = (
    """CREATE TABLE answers (
        id INTEGER PRIMARY KEY, reader TEXT NOT NULL, position INTEGER NOT NULL, choices TEXT NOT NULL,
        comment TEXT NOT NULL, seconds REAL NOT NULL, showings INTEGER NOT NULL,
        saved_at TEXT NOT NULL DEFAULT (strftime('%Y-%m-%dT%H:%M:%SZ', 'now')))""",
    "CREATE INDEX answers_by_trial ON answers (reader, position)",
    "CREATE TABLE showings (reader TEXT NOT NULL, position INTEGER NOT NULL)",
    "CREATE INDEX showings_by_trial ON showings (reader, position)",
    f"PRAGMA user_version = {FORMAT_VERSION}",
)


class Answer(NamedTuple):
    """A trial's latest ``choices`` and ``comment``, with the timing of its first answer.

    Attributes:
        choices: for each image that was asked about, and then the pair, each question's option, counted from 0.
        interrupted: whether the trial was opened more than once, so that ``seconds`` is only part of its time.
    """

    choices: list[list[int]]
    comment: str
    seconds: float
    interrupted: bool
    revised: bool
    saved_at: str


class AnswerStore:
    """The answers in a study's folder. Each call is one transaction, which is on disk when the call returns."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / ANSWERS_FILE
        with self._transaction() as database:
            (version,) = database.execute("PRAGMA user_version").fetchone()
            refuse_newer(self.path, version, FORMAT_VERSION)
            for statement in () if version else _SCHEMA:
                database.execute(statement)

    @contextmanager
    def _transaction(self, begin: str = "BEGIN") -> Iterator[sqlite3.Connection]:
        try:
            with closing(sqlite3.connect(self.path, timeout=30, isolation_level=None)) as database:
                database.execute("PRAGMA synchronous = EXTRA")  # A commit then survives a power cut too.
                database.execute(begin)
                yield database
                database.execute("COMMIT")
        except sqlite3.Error as error:
            raise InputError(f"{self.path}: {error}; check the file, its permissions and the free space.") from error

    @staticmethod
    def _answered(database: sqlite3.Connection, reader: str) -> int:
        query = "SELECT coalesce(max(position) + 1, 0) FROM answers WHERE reader = ?"
        return int(database.execute(query, (reader,)).fetchone()[0])

    def answered(self, reader: str) -> int:
        """How many trials ``reader`` has answered, which is the position of the next."""
        with self._transaction() as database:
            return self._answered(database, reader)

    def note_showing(self, reader: str, position: int) -> None:
        with self._transaction("BEGIN IMMEDIATE") as database:
            database.execute("INSERT INTO showings VALUES (?, ?)", (reader, position))

    def save(
        self, reader: str, position: int, choices: list[list[int]], comment: str, seconds: float, revise: bool = False
    ) -> bool:
        """Store the answer to the next trial; with ``revise``, also to the last. Returns whether it is stored.

        An answer that is sent again, because its acknowledgement was lost, counts as stored.
        """
        trial, answer = (reader, position), (json.dumps(choices), comment)
        with self._transaction("BEGIN IMMEDIATE") as database:
            latest = "SELECT choices, comment FROM answers WHERE reader = ? AND position = ? ORDER BY id DESC"
            if database.execute(latest, trial).fetchone() == answer:
                return True
            if not 0 <= self._answered(database, reader) - position <= revise:
                return False
            database.execute(
                "INSERT INTO answers (reader, position, choices, comment, seconds, showings) "
                "SELECT ?, ?, ?, ?, ?, count(*) FROM showings WHERE reader = ? AND position = ?",
                (*trial, *answer, seconds, *trial),
            )
            return True

    def of(self, reader: str, first: int = 0) -> dict[int, Answer]:
        """``reader``'s answers by position, from ``first`` on."""
        query = "SELECT position, choices, comment, seconds, showings, saved_at FROM answers "
        with self._transaction() as database:
            rows = database.execute(
                query + "WHERE reader = ? AND position >= ? ORDER BY id", (reader, first)
            ).fetchall()
        answers: dict[int, Answer] = {}
        for position, choices, comment, seconds, showings, saved_at in rows:
            earlier = answers.get(position)
            seconds, interrupted = (earlier.seconds, earlier.interrupted) if earlier else (seconds, showings > 1)
            answers[position] = Answer(json.loads(choices), comment, seconds, interrupted, bool(earlier), saved_at)
        return answers

    def is_empty(self) -> bool:
        with self._transaction() as database:
            return database.execute("SELECT 1 FROM answers").fetchone() is None
