"""Writes, savepoints, binds, flush events and dispatches in any order, against a simple model."""

from dataclasses import dataclass, field
from itertools import count

import pytest
import sqlalchemy as sa
from flask_sqlalchemy import SQLAlchemy
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from sqlalchemy.orm import Mapped, mapped_column

from flask_queueing.dispatch.delivery import Delivery
from flask_queueing.dispatch.outbox import Outbox
from tests.support.site import Say, Site, Solo

two = SQLAlchemy()
numbers = count(1)


class Here(two.Model):
    id: Mapped[int] = mapped_column(primary_key=True)


class There(two.Model):
    __bind_key__ = "there"
    id: Mapped[int] = mapped_column(primary_key=True)


@dataclass
class Level:
    """What the transaction, or one savepoint in it, would commit."""

    savepoint: object = None
    rows: set = field(default_factory=set)
    jobs: set = field(default_factory=set)


class App(RuleBasedStateMachine):
    """A job must exist exactly if its level has committed, or if it never had to wait."""

    def __init__(self, site):
        super().__init__()
        self.site, self.outbox = site, Outbox(site.setup.connection)
        self.context = site.app.app_context()
        self.context.push()
        self.session = two.session()
        self.levels = [Level()]
        self.rows, self.jobs = set(), set()  # those that must exist
        self.at_the_latest = set()  # the jobs that must exist once the transaction has ended
        self.is_explicit = False  # A savepoint that comes first begins the transaction explicitly.
        self.on_flush = {}
        sa.event.listen(self.session, "pending_to_persistent", self.dispatch_for)

    def dispatch_for(self, session, row):
        if row.id in self.on_flush:
            self.dispatch(Say, self.on_flush.pop(row.id))

    @rule(model=st.sampled_from([Here, There]), how=st.sampled_from(["add", "flush", "execute"]))
    def write(self, model, how):
        self.levels[-1].rows.add(number := next(numbers))
        if how == "execute":
            self.session.execute(sa.insert(model).values(id=number))
        else:
            self.session.add(model(id=number))
        if how == "flush":
            self.session.flush()

    @rule(model=st.sampled_from([Here, There]), after_commit=st.sampled_from([None, False]))
    def write_what_dispatches_in_its_flush(self, model, after_commit):
        self.levels[-1].rows.add(number := next(numbers))
        self.on_flush[number] = after_commit
        self.session.add(model(id=number))

    @rule(model=st.sampled_from([Here, There]))
    def read(self, model):
        self.session.scalars(sa.select(model)).all()

    @rule(kind=st.sampled_from([Say, Solo]), after_commit=st.sampled_from([None, False, True]))
    def dispatch(self, kind, after_commit):
        job_id = kind(next(numbers)).dispatch(after_commit=after_commit).id
        has_uncommitted = self.is_explicit or len(self.levels) > 1 or bool(self.levels[0].rows)
        if after_commit or (after_commit is None and has_uncommitted):
            self.levels[-1].jobs.add(job_id)
        else:
            self.at_the_latest.add(job_id)

    @precondition(lambda self: len(self.levels) < 4)
    @rule()
    def begin_savepoint(self):
        self.is_explicit |= not self.session.in_transaction()
        self.levels.append(Level(self.session.begin_nested()))

    @precondition(lambda self: len(self.levels) > 1)
    @rule(keep=st.booleans())
    def end_savepoint(self, keep):
        if keep:
            self.levels[-1].savepoint.commit()
            self.levels[-2].rows |= self.levels[-1].rows
            self.levels[-2].jobs |= self.levels[-1].jobs
        else:
            self.levels[-1].savepoint.rollback()
        self.levels.pop()

    @rule(crash=st.booleans())
    def commit(self, crash):
        """After a crash, only what was stored with the data can survive."""
        with pytest.MonkeyPatch.context() as patch:
            if crash and any(level.rows for level in self.levels):
                patch.setattr(Delivery, "deliver", lambda self, items: None)
            self.session.commit()
        for level in self.levels:
            self.rows |= level.rows
            self.jobs |= level.jobs
        self.check_the_end()

    @rule()
    def rollback(self):
        self.session.rollback()
        self.check_the_end()

    @invariant()
    def no_job_is_early(self):
        assert self.stored_jobs() <= self.jobs | self.at_the_latest

    def check_the_end(self):
        self.levels, self.is_explicit = [Level()], False
        self.jobs |= self.at_the_latest
        if entries := self.outbox.waiting(100):
            self.outbox.forward(entries)
            self.outbox.remove(list(entries))
        assert self.stored_jobs() == self.jobs
        assert {row.id for model in (Here, There) for row in model.query} == self.rows
        self.session.rollback()

    def stored_jobs(self):
        return set(self.site.admin.ids("queued"))

    def teardown(self):
        self.session.rollback()
        self.site.admin.clear()
        for model in (Here, There):
            self.session.execute(sa.delete(model))
        self.session.commit()
        self.context.pop()


def test_exactly_the_jobs_that_must_exist_do(store, tmp_path, request):
    binds = {"there": f"sqlite:///{tmp_path / 'there.sqlite'}"}
    site = Site(store.settings | {"SQLALCHEMY_BINDS": binds}, two)
    request.addfinalizer(site.close)
    with site.app.app_context():
        two.create_all()
    quick = settings(
        max_examples=15,
        stateful_step_count=30,
        deadline=None,
        database=None,
        phases=[Phase.generate],  # Shrinking a failure would take minutes.
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(seed(12)(lambda: App(site)), settings=quick)
