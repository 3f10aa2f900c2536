"""The hub's state on disk. The groups' contents live only here, which keeps memory flat."""

from __future__ import annotations

import contextlib
import sqlite3
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import msgspec

from torchrl_ext.errors import UsageError
from torchrl_ext.llm.groups import ScoredGroup
from torchrl_ext.llm.hub.messages import RefusedError

# A commit reaches the operating system before it returns, which is what outlives a kill.
# Waiting for the disk too would stall every client, to save rollouts that are soon stale.
_SETUP = """
PRAGMA locking_mode = EXCLUSIVE;
PRAGMA page_size = 16384;
PRAGMA journal_mode = WAL;
PRAGMA synchronous = OFF;
PRAGMA secure_delete = OFF;
BEGIN EXCLUSIVE;
CREATE TABLE IF NOT EXISTS groups (
    id INTEGER PRIMARY KEY, env INTEGER, size INTEGER, version INTEGER, data BLOB
);
CREATE TABLE IF NOT EXISTS state (id INTEGER PRIMARY KEY, json BLOB);
COMMIT;
"""


class Entry(NamedTuple):
    """All that is kept in memory of a group. Ids rise in the order of arrival."""

    id: int
    env: int | None
    size: int
    version: int
    length: int


def packed(group: ScoredGroup) -> bytes:
    """MessagePack is half the size of JSON, and several times as quick to write."""
    try:
        return msgspec.msgpack.encode(group)
    except OverflowError:  # It has no integers past 64 bits, such as a UUID among the overrides.
        return msgspec.json.encode(group)


def as_json(data: bytes) -> msgspec.Raw:
    is_json = data.startswith(b"{")
    return msgspec.Raw(data if is_json else msgspec.json.encode(msgspec.msgpack.decode(data)))


class Journal:
    def __init__(self, folder: Path) -> None:
        self.path = folder / "hub.sqlite"
        self._served: list[Entry] = []
        try:
            folder.mkdir(parents=True, exist_ok=True)
            if not self.path.exists():  # Closing a file would drop this process's locks on it.
                self.path.touch(0o600)
            self._database = sqlite3.connect(self.path, timeout=0)
            self._database.executescript(_SETUP)
        except (OSError, sqlite3.Error) as error:
            is_taken = getattr(error, "sqlite_errorname", "") == "SQLITE_BUSY"
            cause = "another hub is using it" if is_taken else error
            raise UsageError(f"Cannot open {self.path}: {cause}. Give another --dir.") from None

    def state(self) -> bytes | None:
        row = self._database.execute("SELECT json FROM state").fetchone()
        return row and row[0]

    @property
    def metrics_port(self) -> int:
        """The last that was used, or 0. Workers reconnect to it after a restart."""
        return self._database.execute("PRAGMA user_version").fetchone()[0]

    @metrics_port.setter
    def metrics_port(self, port: int) -> None:
        with contextlib.suppress(RefusedError), self._transaction() as database:
            database.execute(f"PRAGMA user_version = {port:d}")

    def entries(self) -> list[Entry]:
        query = "SELECT id, env, size, version, length(data) FROM groups ORDER BY id"
        return [Entry(*row) for row in self._database.execute(query)]

    def read(self, entry: Entry) -> bytes:
        query = "SELECT data FROM groups WHERE id = ?"
        return self._database.execute(query, (entry.id,)).fetchone()[0]

    def write(
        self,
        state: bytes | None = None,
        added: Iterable[tuple[Entry, bytes]] = (),
        removed: Iterable[Entry] = (),
    ) -> None:
        """All of it, or none of it and a refusal."""
        with self._transaction() as database:
            for entry in (*self._served, *removed):
                database.execute("DELETE FROM groups WHERE id = ?", (entry.id,))
            for entry, data in added:
                database.execute("INSERT INTO groups VALUES (?, ?, ?, ?, ?)", (*entry[:4], data))
            if state is not None:
                database.execute("REPLACE INTO state VALUES (0, ?)", (state,))
        self._served.clear()

    def forget(self, served: Iterable[Entry], state: bytes) -> None:
        """On a full disk this waits for the next write, so the trainer can still drain the hub."""
        self._served.extend(served)
        with contextlib.suppress(RefusedError):
            self.write(state)

    def close(self) -> None:
        self._database.close()

    @contextlib.contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._database:
                yield self._database
        except sqlite3.OperationalError as error:
            with contextlib.suppress(sqlite3.Error):  # Lets the next write reuse the log's space.
                self._database.execute("PRAGMA wal_checkpoint(RESTART)")
            reason = f"Nothing was stored, as the hub cannot write {self.path}: {error}."
            raise RefusedError(507, reason) from None
