"""The SQL for jobs that have a priority or a fair key. `turns.py` says how it is used."""

from zlib import crc32

import sqlalchemy as sa

from ..lines import LEVEL_DIGITS, key_of, level_of
from .dialects import Dialect
from .lowest import lowest
from .tables import POSTPONED, RANKED, WAITING

_HASH_DIGITS = 8
AFTER_DIGITS = "~"


def queue_prefix(queue: str) -> str:
    """What the stored names of a queue's lines begin with."""
    return f"{len(queue):02}{queue}"


def stored_line(queue: str, line: str) -> str:
    """A line's name in the table. Within a level, lines take turns in the order of these names.

    The hash scatters them. Otherwise a stream of ever higher keys would never let a round end.
    """
    key = key_of(line)
    return f"{queue_prefix(queue)}{level_of(line)}{crc32(key.encode()):0{_HASH_DIGITS}x}{key}"


class LineStatements:
    """Only `keys` takes longer as the backlog grows."""

    def __init__(self, jobs: sa.Table, dialect: Dialect) -> None:
        j, clock = jobs.c, dialect.clock
        in_queue, by_ids = j.queue == sa.bindparam("from_queue"), dialect.listed(j.id, "ids")
        most, skip = sa.bindparam("most", type_=sa.Integer), sa.bindparam("skip", type_=sa.Integer)
        in_range = (j.line > sa.bindparam("low")) & (j.line <= sa.bindparam("high"))

        def is_any_due(state: str) -> sa.ColumnElement[bool]:
            first = lowest(j.due, dialect, j.state == _written(state), in_queue)
            due = first.correlate(None).scalar_subquery()
            return sa.func.coalesce(due, sa.literal_column("1e300")) <= clock

        self.is_ranked = is_any_due(RANKED) | is_any_due(POSTPONED)
        self.ask_if_ranked = sa.select(self.is_ranked)
        self.first_line = lowest(j.line, dialect, in_range)
        self.survey = sa.select(self.first_line.scalar_subquery(), is_any_due(POSTPONED))

        oldest = sa.select(j.id).order_by(j.due, j.id).limit(most)
        self.postponed = oldest.where(j.state == POSTPONED, in_queue, j.due <= clock)
        self.lock_postponed = self.postponed.with_for_update(skip_locked=True)
        self.join_lines = jobs.update().where(by_ids).values(state=RANKED, line=j.next_line)

        self.of_plain_line = oldest.where(j.state == WAITING, in_queue, j.due <= clock).offset(skip)
        self.of_line = _by_line(oldest.where(j.line == sa.bindparam("name")).offset(skip), jobs)
        lines = _lines_in_range(jobs, dialect, in_range, most)
        nth = sa.select(j.id).where(j.line == lines.c.line).order_by(j.due, j.id)
        nth = _by_line(nth.limit(sa.literal_column("1")).offset(skip), jobs)
        self.round = sa.select(lines.c.line, nth.scalar_subquery()).order_by(lines.c.line)

        # The state is no condition, or a planner might prefer its index to the primary key.
        is_due = ((j.state == WAITING) | (j.state == RANKED)) & (j.due <= clock)
        self.sizes = sa.select(j.id, sa.func.length(j.payload), is_due).where(by_ids)
        self.lock_sizes = self.sizes.with_for_update(skip_locked=True)
        self.take = (
            jobs.update()
            .where(by_ids)
            .values(state="running", token=sa.bindparam("owner"), label=None, line=None)
        )

        sizes = sa.select(j.line, sa.func.count().label("jobs")).where(in_range).group_by(j.line)
        line = sizes.subquery().c
        hash_at = sa.bindparam("hash_at", type_=sa.Integer)
        keyed = sa.select(sa.func.substr(line.line, hash_at).label("hashed"), line.jobs).subquery()
        size = sa.func.sum(keyed.c.jobs)
        key = sa.func.substr(keyed.c.hashed, sa.literal_column(str(_HASH_DIGITS + 1)))
        self.keys = (
            sa.select(key, size, sa.func.count().over())
            .where(sa.func.length(keyed.c.hashed) > _HASH_DIGITS)
            .group_by(keyed.c.hashed)
            .order_by(size.desc(), key)
            .limit(most)
        )


def range_of(queue: str) -> dict[str, str | int]:
    """The values for a statement about all of a queue's lines."""
    prefix = queue_prefix(queue)
    hash_at = len(prefix) + LEVEL_DIGITS + 1
    return {"from_queue": queue, "low": prefix, "high": prefix + AFTER_DIGITS, "hash_at": hash_at}


def _written(state: str) -> sa.ColumnElement[str]:
    """Every plain claim has these, and a parameter costs more than a constant."""
    return sa.literal_column(f"'{state}'")


def _by_line(query: sa.Select[str], jobs: sa.Table) -> sa.Select[str]:
    for name in ("mysql", "mariadb"):
        query = query.with_hint(jobs, "FORCE INDEX (ix_queue_jobs_line)", name)
    return query


def _lines_in_range(
    jobs: sa.Table, dialect: Dialect, in_range: sa.ColumnElement[bool], most: sa.ColumnElement[int]
) -> sa.Subquery:
    """The first `most` lines, for one index read each, however long they are."""
    j = jobs.c
    if dialect.skips_through_indexes:
        names = sa.select(j.line).where(in_range).group_by(j.line).order_by(j.line).limit(most)
        return _by_line(names, jobs).subquery()
    first = lowest(j.line, dialect, in_range).scalar_subquery()
    lines = sa.select(first.label("line"), sa.literal_column("1").label("number")).cte(
        "lines", recursive=True
    )
    following = lowest(j.line, dialect, j.line > lines.c.line, j.line <= sa.bindparam("high"))
    lines = lines.union_all(
        sa.select(following.correlate(lines).scalar_subquery(), lines.c.number + 1).where(
            lines.c.line.is_not(None), lines.c.number < most
        )
    )
    return sa.select(lines.c.line).where(lines.c.line.is_not(None)).subquery()
