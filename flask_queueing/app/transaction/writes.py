"""Telling from a transaction's statements where it has written, and which locks it holds."""

import re
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import sqlalchemy as sa

_LEADING = r"(?:\s|\(|--[^\n]*\n|/\*.*?\*/)*+"
_READ = re.compile(
    _LEADING + r"(select|show|set|values|table|explain|describe|pragma|begin|with)\b", re.I | re.S
)
_WRITE = re.compile(r"\b(insert\s+into|delete\s+from|merge\s+into|update\s+[^()]+?\s+set)\b", re.I)
_TAKES_LOCK = re.compile(r"(release |rollback to )?savepoint |\s*begin (immediate|exclusive)", re.I)
_CALL = re.compile(
    r"\b(?!(?:and|any|as|cast|coalesce|count|exists|from|in|join|lower|max|min|not|on|or|select"
    r"|sum|txid_current_if_assigned|values|where)\b)(\w++)[\"`]?\s*\(",
    re.I,
)
_LOCKING_READ = re.compile(r"\bfor\s+(no\s+key\s+|key\s+)?(update|share)\b", re.I)
_STORED_FUNCTIONS = sa.text(
    "SELECT sql_data_access FROM information_schema.routines WHERE routine_name IN :names "
    "AND routine_type = 'FUNCTION' AND sql_data_access IN ('CONTAINS SQL', 'MODIFIES SQL DATA')"
).bindparams(sa.bindparam("names", expanding=True))
_LONGEST_KEPT = 10_000  # characters of a statement


class Effect(NamedTuple):
    """What the text of a statement says of it."""

    writes: bool = False
    takes_write_lock: bool = False  # on SQLite, without writing
    functions: Sequence[str] = ()  # that a read calls
    locks_rows: bool = False


def _effect_of(statement: str) -> Effect:
    if _TAKES_LOCK.match(statement):
        return Effect(takes_write_lock=True)
    read = _READ.match(statement)
    if not read or (read[1].lower() == "with" and _WRITE.search(statement)):
        return Effect(writes=True)
    locks_rows = bool(_LOCKING_READ.search(statement))
    return Effect(functions=_CALL.findall(statement), locks_rows=locks_rows)


_kept = lru_cache(maxsize=1000)(_effect_of)  # An app runs the same statements again and again.


def _cached_effect_of(statement: str) -> Effect:
    return _effect_of(statement) if len(statement) > _LONGEST_KEPT else _kept(statement)


class Writes:
    """What one transaction has done on its connections."""

    def __init__(self) -> None:
        self.connections: list[sa.Connection] = []
        self.written: set[sa.Connection] = set()  # even if a savepoint has undone the write since
        self.uncommitted = False  # It is known to hold writes.
        self.possible = False  # It has called a function that may have written.
        # By connection, the functions that its SELECTs have called.
        self.called: dict[sa.Connection, set[str]] = {}
        self.before_statement: Callable[[Effect], None] | None = None  # It may raise, to refuse.
        self._locking: set[sa.Connection] = set()  # On SQLite, these have taken the write lock.
        self._unchecked: set[sa.Connection] = set()  # These have run a SELECT since we last asked.
        self._has_id_anyway = False  # On PostgreSQL, its transaction id then proves no write.

    @property
    def has_unchecked(self) -> bool:
        return bool(self._unchecked)

    def note(self, connection: sa.Connection, statement: str) -> None:
        if self.before_statement:
            self.before_statement(_cached_effect_of(statement))
        if self.uncommitted and connection in self.written:
            return
        effect = _cached_effect_of(statement)
        if effect.writes:
            self.written.add(connection)
            self.uncommitted = True
        if effect.writes or effect.takes_write_lock:
            self._locking.add(connection)
        elif connection.dialect.name != "sqlite":
            self._note_select(connection, effect)

    def note_savepoint_rollback(self, *, uncommitted_before: bool) -> None:
        self.uncommitted = uncommitted_before
        self._has_id_anyway = True

    def inherit_lock(self, other: "Writes", connection: sa.Connection) -> None:
        """For a connection that passes between a session and the transaction around it."""
        if other.holds_write_lock(connection):
            self._locking.add(connection)

    def check_selects(self) -> None:
        """`SELECT f()` may write. Ask the servers about those that have run since the last time."""
        for connection in list(self._unchecked):
            if connection.dialect.name == "postgresql":
                self.uncommitted |= not self._has_id_anyway and _has_transaction_id(connection)
            elif declared := _declared_access(connection, self.called[connection]):
                self.possible = True
                self.uncommitted |= "MODIFIES SQL DATA" in declared
        self._unchecked.clear()

    def written_to(self) -> set[sa.Connection]:
        """The connections that hold writes, or may hold some by a function that they called."""
        unsure = self.called.keys() - self.written
        return self.written | set(filter(self._may_have_written_in_a_call, unsure))

    def holds_write_lock(self, connection: sa.Connection) -> bool:
        """Whether it keeps every other connection from writing to a SQLite database."""
        return connection in self._locking and is_in_sqlite_transaction(connection)

    def _note_select(self, connection: sa.Connection, effect: Effect) -> None:
        if effect.functions:
            self.called.setdefault(connection, set()).update(effect.functions)
            self._unchecked.add(connection)
        if connection.dialect.name == "postgresql":
            self._unchecked.add(connection)
            self._has_id_anyway = self._has_id_anyway or effect.locks_rows

    def _may_have_written_in_a_call(self, connection: sa.Connection) -> bool:
        if connection.dialect.name == "postgresql":
            return _has_transaction_id(connection)
        return bool(_declared_access(connection, self.called[connection]))


def is_in_sqlite_transaction(connection: sa.Connection) -> bool:
    return bool(getattr(_raw_sqlite(connection), "in_transaction", False))


def holds_sqlite_snapshot(connection: sa.Connection) -> bool:
    """Whether a commit by any other connection would make this one's next write fail."""
    raw = _raw_sqlite(connection)
    if not hasattr(raw, "create_collation"):
        return False
    if raw.in_transaction:
        return True
    # Python cannot ask whether a SELECT is still being read. But while one is, SQLite refuses to
    # replace a collation. The first round makes sure that there is one to replace.
    try:
        for _ in range(2):
            raw.create_collation("flask_queueing", min)
    except connection.dialect.loaded_dbapi.OperationalError:
        return True
    return False


def _raw_sqlite(connection: sa.Connection) -> Any:
    if connection.dialect.name != "sqlite" or connection.closed or connection.invalidated:
        return None
    return connection.connection.dbapi_connection


def _has_transaction_id(connection: sa.Connection) -> bool:
    """PostgreSQL gives a transaction its id at the first write or row lock."""
    query = "SELECT txid_current_if_assigned()"
    return bool(connection.exec_driver_sql(query).scalar())


def _declared_access(connection: sa.Connection, names: set[str]) -> set[str]:
    """MySQL tells only what its stored functions declare. Those that say they only read do so."""
    if connection.dialect.name not in ("mysql", "mariadb"):
        return set()
    return set(connection.scalars(_STORED_FUNCTIONS, {"names": sorted(names)}))
