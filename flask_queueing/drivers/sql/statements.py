"""The SQL that runs for every job, built once per database."""

import sqlalchemy as sa

from ...format.presence import CONTROL
from ..base import CLAIM_BYTES
from .bookmarks import due_after_bookmark, from_start
from .bulk import InsertArrays, Prepared, UpdateArrays, UpdateRows
from .dialects import Dialect
from .line_statements import LineStatements
from .lowest import highest, lowest
from .tables import UNCLAIMED, WAITING, Tables


class Statements:
    """Each statement is built here once, because building one costs more than running it."""

    def __init__(self, tables: Tables, dialect: Dialect, engine: sa.Engine) -> None:
        self.tables = tables
        jobs, records, clock = tables.jobs, tables.records, dialect.clock
        j, r = jobs.c, records.c
        owned = j.token == sa.bindparam("owner")
        waiting = j.state == WAITING
        by_ids, by_names = dialect.listed(j.id, "ids"), dialect.listed(r.name, "names")

        self.now = sa.select(clock)

        columns = ["id", "queue", "state", "token", "title", "payload"]
        insert = dialect.insert_if_absent(jobs)
        many = InsertArrays if dialect.has_arrays else Prepared
        self.insert_many = many(insert, [*columns, "due"], engine)
        self.insert_ranked = many(insert, [*columns, "due", "line", "next_line"], engine)
        # With the clock in the statement, one job is one round trip.
        insert = insert.values(due=clock + sa.bindparam("delay", type_=sa.Double))
        self.insert_one = Prepared(insert, columns, engine) if dialect.has_own_clock else None

        # A plain claim takes nothing while a job with a priority or a fair key is due.
        self.lines = LineStatements(jobs, dialect)
        first_due = (
            sa.select(j.id)
            .where(waiting, j.queue == sa.bindparam("from_queue"), j.due <= clock)
            .where(~self.lines.is_ranked, from_start(jobs, dialect))
            .order_by(j.due, j.id)
            .with_for_update(skip_locked=True)
            .correlate(None)
        )
        size = sa.func.length(j.payload).label("size")
        due = first_due.add_columns(j.due, size).limit(sa.bindparam("most")).subquery()
        so_far = sa.func.sum(due.c.size).over(order_by=(due.c.due, due.c.id), rows=(None, 0))
        sized = sa.select(due.c.id, (so_far - due.c.size).label("ahead")).subquery()
        self.next_due = sa.select(sized.c.id).where(sized.c.ahead < CLAIM_BYTES)
        take = jobs.update().values(state="running", token=sa.bindparam("owner"), label=None)
        taken = j.id, j.payload, j.notes, j.due
        self.take, self.taken = take.where(by_ids), sa.select(*taken).where(by_ids)
        self.take_next_due = take.where(dialect.among(j.id, self.next_due)).returning(*taken)
        first = first_due.limit(sa.literal_column("1")).scalar_subquery()
        self.take_first = take.where(j.id == first).returning(*taken)
        self.delete = jobs.delete().where(by_ids, owned)
        self.give_back = jobs.update().where(by_ids, owned).values(state=WAITING, token="")
        self.move = (UpdateArrays if dialect.has_arrays else UpdateRows)(
            jobs,
            keys={"job_id": j.id, "owner": j.token},
            columns=["state", "token", "due", "label", "notes", "line", "next_line"],
        )
        self.held = (
            sa.select(j.id)
            .where(j.label == sa.bindparam("by_label"))
            .order_by(j.id)
            .limit(sa.bindparam("most"))
            .with_for_update(skip_locked=True)
        )
        self.wake = jobs.update().where(by_ids).values(due=clock, label=None)
        self.claimed = sa.select(j.id, j.token).where(j.state == "running")
        self.jobs = sa.select(
            j.id, j.queue, j.payload, j.notes, j.token, j.due, j.state, j.title, j.due > clock
        ).where(by_ids)
        self.lock_jobs = self.jobs.order_by(j.id).with_for_update()

        self.live = sa.or_(r.expires.is_(None), r.expires > clock)
        self.read = sa.select(r.name, r.value).where(by_names, self.live)
        self.read_locked = self.read.with_for_update()
        # A row that does not exist cannot be locked, so an expired one is put in its place.
        self.reserve = many(dialect.upsert(records, "name"), r.keys(), engine)
        self.reserve_and_read = None
        if dialect.has_arrays:
            reading = dialect.upsert(records, "name").returning(r.name, r.value, self.live)
            self.reserve_and_read = InsertArrays(reading, r.keys(), engine)
        self.write = many(dialect.upsert(records, "value", "expires"), r.keys(), engine)
        expires = clock + sa.bindparam("ttl", type_=sa.Double)
        add_record = dialect.insert_if_absent(records).values(expires=expires)
        self.add_record = Prepared(add_record, ["name", "value"], engine)
        self.add_records = many(dialect.insert_if_absent(records), ["name", "value"], engine)
        self.erase = records.delete().where(by_names)
        scan = (
            sa.select(r.name, r.value)
            .where(r.name >= sa.bindparam("low"), r.name < sa.bindparam("high"), self.live)
            .limit(sa.bindparam("most"))
            .offset(sa.bindparam("skip"))
        )
        self.scan = {False: scan.order_by(r.name), True: scan.order_by(r.name.desc())}

        self.insert_once = insert_once(tables.once, dialect)

        self.poll = _poll(tables, dialect)
        self.poll_from_bookmarks = _poll(tables, dialect, bookmarked=WAITING)


def _poll(tables: Tables, dialect: Dialect, bookmarked: str = "") -> sa.Executable:
    r = tables.records.c
    heads = [
        earliest_per_queue(tables.jobs, state, dialect, from_bookmarks=state == bookmarked).c
        for state in UNCLAIMED
    ]
    no_value = sa.type_coerce(sa.null(), r.value.type)
    return sa.union_all(
        # This comes first, because PostgreSQL takes a union of two NULLs for text.
        sa.select(sa.null(), sa.null(), r.value).where(r.name == CONTROL),
        *(sa.select(head.queue, head.due - dialect.clock, no_value) for head in heads),
    )


def insert_once(once: sa.Table, dialect: Dialect) -> sa.Insert:
    insert = dialect.insert_if_absent(once).values(created=dialect.clock)
    return insert.execution_options(preserve_rowcount=True)


def earliest_per_queue(
    jobs: sa.Table, state: str, dialect: Dialect, *, from_bookmarks: bool = False
) -> sa.Subquery:
    """Each queue that has jobs in `state`, with the lowest `due`: a few index reads per queue."""
    j = jobs.c
    among = j.state == state
    if dialect.skips_through_indexes:
        earliest = sa.func.min(j.due).label("due")
        return sa.select(j.queue, earliest).where(among).group_by(j.state, j.queue).subquery()
    # The names are found backwards, because a queue's dead index entries are at its front.
    first = sa.select(highest(j.queue, dialect, among).scalar_subquery().label("queue"))
    queues = first.cte(f"{state}_queues", recursive=True)
    following = highest(j.queue, dialect, among, j.queue < queues.c.queue)
    queues = queues.union_all(
        sa.select(following.correlate(queues).scalar_subquery()).where(queues.c.queue.is_not(None))
    )
    due = lowest(j.due, dialect, among, j.queue == queues.c.queue).scalar_subquery()
    if from_bookmarks:
        due = sa.func.coalesce(due_after_bookmark(jobs, dialect, state, queues.c.queue), due)
    return sa.select(queues.c.queue, due.label("due")).where(queues.c.queue.is_not(None)).subquery()
