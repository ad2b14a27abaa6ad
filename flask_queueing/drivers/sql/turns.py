"""Claiming from a queue whose jobs have priorities or fair keys. See `drivers/lines.py`.

Such a job names its line in an indexed column while it is due. Until then it is postponed, and
costs a claim nothing. Plain jobs stay where they always were, and count as one more line.

A dispatch only inserts its own row. Claims walk through the lines of a level in the order of their
names, and one record for each queue says how far they have come. Each claim locks that record.
"""

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import sqlalchemy as sa
from msgspec import Struct

from ...format.stored import StoredJob
from ...support.chunks import chunks
from ..base import CLAIM_BYTES, Change, Move, Transaction
from ..lines import LEVEL_DIGITS, PLAIN, Turn, in_rounds, line_of, owed_turns
from .bulk import AS_WRITTEN
from .dialects import Dialect
from .line_statements import AFTER_DIGITS, queue_prefix, range_of, stored_line
from .session import LONGEST_LIST, SqlSession
from .statements import Statements

_RECORD = "turns:"
_KEEP_RECORD = 7 * 86400  # in case its queue's jobs go in some other way than by a claim
_STRAYS_AT_ONCE = 20
_LOOK_FOR_STRAYS_EVERY = 1  # seconds


class Progress(Struct):
    """How far a queue's claims have come. Levels and lines go by their stored names."""

    last: dict[str, str] = {}  # per level, the line that has had the last turn
    owed: list[Turn] = []  # These jobs were handed back, and go first in their levels.
    looked_for_strays: float = 0  # when


class RankedClaim(NamedTuple):
    """What a claim has taken, and what it has seen."""

    jobs: list[StoredJob]
    is_still_ranked: bool


def note_owed_turns(tx: Transaction, ranked_queues: Container[str]) -> None:
    """Give back the turns of the jobs that this transaction hands back."""
    owed = {
        queue: turns
        for queue, turns in owed_turns(tx.change.moves).items()
        if queue in ranked_queues or any(line != PLAIN for line, _ in turns)
    }
    tx.load(_RECORD + queue for queue in owed)
    for queue, turns in owed.items():
        progress = tx.get(_RECORD + queue, Progress) or Progress()
        progress.owed += [(stored_line(queue, line), job_id) for line, job_id in turns]
        tx.put(_RECORD + queue, progress, _KEEP_RECORD)


class Turns:
    """The order of one queue's due jobs, on one connection."""

    def __init__(
        self, connection: sa.Connection, sql: Statements, dialect: Dialect, queue: str
    ) -> None:
        self._execute = partial(connection.execute, execution_options=AS_WRITTEN)
        self._session = partial(SqlSession, connection, sql, dialect)
        self._sql, self._dialect, self._queue = sql, dialect, queue
        self._range = range_of(queue)
        self._plain = stored_line(queue, PLAIN)
        self._level_length = len(queue_prefix(queue)) + LEVEL_DIGITS

    def claim(self, limit: int, token: str, *, hurried: bool) -> RankedClaim | None:
        """None if it has only put jobs into their lines. If `hurried`, it claims in any case."""
        session = self._session(locking=True)
        tx = Transaction(session)
        progress = tx.get(_RECORD + self._queue, Progress) or Progress()
        if abs(tx.now - progress.looked_for_strays) > _LOOK_FOR_STRAYS_EVERY and not hurried:
            if self._send_strays_home(session):
                return None
            progress.looked_for_strays = tx.now
        first_line, is_any_postponed_due = self._execute(self._sql.lines.survey, self._range).one()
        if is_any_postponed_due:
            if self.let_due_jobs_join() and not hurried:
                return None
            first_line = self._line_after("")
        self._drop_stale_debts(progress)

        turns = self._lock_next(progress, first_line, limit)
        jobs = self._take(turns, token)
        lines = [line for line, _ in turns]
        plain = [job for line, job in zip(lines, jobs, strict=True) if line == self._plain]
        if strays_among(plain) and not hurried:
            session.apply(handing_back(jobs))
            return None

        self._advance(progress, turns)
        if is_still_ranked := self._line_after("") is not None:
            tx.put(_RECORD + self._queue, progress, _KEEP_RECORD)
        else:
            tx.delete(_RECORD + self._queue)
        session.apply(tx.close())
        return RankedClaim(jobs, is_still_ranked)

    def let_due_jobs_join(self) -> bool:
        """Put some of the postponed jobs into their lines. True if more may be due."""
        values = self._range | {"most": LONGEST_LIST}
        if ids := self._execute(self._sql.lines.lock_postponed, values).scalars().all():
            self._execute(self._sql.lines.join_lines, {"ids": ids})
        return len(ids) == LONGEST_LIST

    def next_ids(self, count: int) -> list[str]:
        """The jobs that claims would take now. Those that have yet to join a line come last."""
        progress = Transaction(self._session()).get(_RECORD + self._queue, Progress) or Progress()
        self._drop_stale_debts(progress)
        late = self._execute(self._sql.lines.postponed, self._range | {"most": count}).scalars()
        late_ids = late.all()  # Read first, so that a job which joins meanwhile is not missed.
        ids = [job_id for _, job_id in self._next_turns(progress, self._line_after(""), count)]
        return list(dict.fromkeys([*ids, *late_ids]))[:count]

    # Working out the order

    def _next_turns(self, progress: Progress, first_line: str | None, count: int) -> list[Turn]:
        turns: list[Turn] = []
        for level in self._levels(first_line):
            owed = dict.fromkeys(turn for turn in progress.owed if self._level(turn[0]) == level)
            if (wanted := count - len(turns)) > len(owed):
                owed |= dict.fromkeys(self._turns_in(level, progress.last.get(level), wanted))
            turns += list(owed)[:wanted]
            if len(turns) == count:
                break
        return turns

    def _levels(self, line: str | None) -> Iterator[str]:
        """The levels that may have jobs, from that of `line`. The plain one always may."""
        plain_level, has_had_plain = self._level(self._plain), False
        while line is not None:
            level = self._level(line)
            if level > plain_level and not has_had_plain:
                yield plain_level
            has_had_plain = level >= plain_level
            yield level
            line = self._line_after(level + AFTER_DIGITS)
        if not has_had_plain:
            yield plain_level

    def _turns_in(self, level: str, last: str | None, count: int) -> list[Turn]:
        """The first round begins after the line `last`, and goes round to it."""
        end = level + AFTER_DIGITS
        first_round = self._round(last, end, count) if last else []
        if len(first_round) < count and level == self._level(self._plain):
            first_round += [(self._plain, job_id) for job_id in self._read_line(self._plain, 0, 1)]
        if len(first_round) < count:
            first_round += self._round(level, last or end, count - len(first_round))
        lines = [line for line, _ in first_round]
        read = partial(self._read_lines, level, len(lines))
        return first_round + in_rounds(lines, read, count - len(first_round), skip=1)

    def _read_lines(
        self, level: str, width: int, lines: list[str], skip: int, depth: int
    ) -> dict[str, list[str]]:
        """With a statement for each line, or one for each round, whichever makes fewer."""
        if len(lines) <= depth:
            return {line: self._read_line(line, skip, depth) for line in lines}
        found: defaultdict[str, list[str]] = defaultdict(list)
        if self._plain in lines:
            found[self._plain] = self._read_line(self._plain, skip, depth)
        for number in range(skip, skip + depth):
            if not (turns := self._round(level, level + AFTER_DIGITS, width, number)):
                break
            for line, job_id in turns:
                found[line].append(job_id)
        return found

    def _read_line(self, line: str, skip: int, count: int) -> list[str]:
        lines = self._sql.lines
        values = {"from_queue": self._queue, "name": line, "skip": skip, "most": count}
        query = lines.of_plain_line if line == self._plain else lines.of_line
        return list(self._execute(query, values).scalars())

    def _round(self, after: str, up_to: str, width: int, skip: int = 0) -> list[Turn]:
        """One job from each of the next `width` lines."""
        values = {"low": after, "high": up_to, "most": width, "skip": skip}
        rows = self._execute(self._sql.lines.round, values).all()
        return [(line, job_id) for line, job_id in rows if job_id is not None]

    def _line_after(self, name: str) -> str | None:
        values = self._range | {"low": name} if name else self._range
        line: str | None = self._execute(self._sql.lines.first_line, values).scalar()
        return line

    def _level(self, line: str) -> str:
        return line[: self._level_length]

    # Taking the jobs

    def _lock_next(self, progress: Progress, first_line: str | None, limit: int) -> list[Turn]:
        """A job that another transaction has locked is passed over."""
        count = limit
        while True:
            turns = self._next_turns(progress, first_line, count)
            sizes = self._sizes_if_due(self._sql.lines.lock_sizes, turns)
            if len(sizes) >= limit or len(turns) < count:
                break
            count *= 4
        taken: list[Turn] = []
        room = CLAIM_BYTES
        for line, job_id in turns:
            # A job that is handed back meanwhile shifts its line, and so one may be listed twice.
            if job_id in sizes and room > 0 and len(taken) < limit:
                taken.append((line, job_id))
                room -= sizes.pop(job_id)
        return taken

    def _sizes_if_due(self, query: sa.Executable, turns: Sequence[Turn]) -> dict[str, int]:
        return {
            job_id: size
            for ids in chunks((job_id for _, job_id in turns), LONGEST_LIST)
            for job_id, size, is_due in self._execute(query, {"ids": ids}).all()
            if is_due
        }

    def _take(self, turns: Sequence[Turn], token: str) -> list[StoredJob]:
        rows: list[Any] = []
        for ids in chunks((job_id for _, job_id in turns), LONGEST_LIST):
            self._execute(self._sql.lines.take, {"ids": ids, "owner": token})
            rows += self._execute(self._sql.taken, {"ids": ids}).all()
        jobs = {
            job_id: StoredJob(job_id, self._queue, payload, notes or b"", token, due)
            for job_id, payload, notes, due in rows
        }
        return [jobs[job_id] for _, job_id in turns]

    def _send_strays_home(self, session: SqlSession) -> bool:
        """While higher levels have jobs, no claim would come upon those in the plain line."""
        turns = [(self._plain, i) for i in self._read_line(self._plain, 0, _STRAYS_AT_ONCE)]
        jobs = session.jobs(self._sizes_if_due(self._sql.lines.lock_sizes, turns))
        if found := strays_among(jobs.values()):
            session.apply(handing_back(found))
        return bool(found)

    def _drop_stale_debts(self, progress: Progress) -> None:
        still_due = self._sizes_if_due(self._sql.lines.sizes, progress.owed)
        progress.owed = [(line, job_id) for line, job_id in progress.owed if job_id in still_due]

    def _advance(self, progress: Progress, taken: Sequence[Turn]) -> None:
        owed = dict.fromkeys(progress.owed)
        for line, job_id in taken:
            if (line, job_id) in owed:
                del owed[line, job_id]
            else:
                progress.last[self._level(line)] = line
        progress.owed = list(owed)
        if taken:  # The levels above the last job's have run empty.
            level = self._level(taken[-1][0])
            progress.last = {name: line for name, line in progress.last.items() if name >= level}


def strays_among(plain_jobs: Iterable[StoredJob]) -> list[StoredJob]:
    """Release 0.1.0 stores every job as a plain one. Handing it back puts it into its own line."""
    return [job for job in plain_jobs if line_of(job.payload) != PLAIN]


def handing_back(jobs: Sequence[StoredJob]) -> Change:
    return Change(moves=[Move(job, "queued", front=True) for job in jobs])
