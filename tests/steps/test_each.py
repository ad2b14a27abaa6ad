"""`step.each`: a cursor that commits with the rows."""

import sqlalchemy as sa

from flask_queueing import step
from tests.steps.helpers import (
    OneTry,
    crash_after_next_checkpoint,
    crash_all_the_way,
    start,
    states,
)
from tests.support.site import (
    Order,
    add_order,
    at_once,
    db,
    everywhere,
    notes,
    on_each_database,
    ran,
)

pytest_plugins = ["tests.support.site_fixtures"]


def add_orders(count):
    db.session.execute(sa.insert(Order), [{"id": n + 1, "note": ""} for n in range(count)])
    db.session.commit()


@everywhere
def test_each_row_is_written_once_though_the_job_crashes_after_every_chunk(site):
    def handle(job):
        for order in step.each("orders", db.select(Order), size=3):
            order.note += "x"

    add_orders(20)
    job = start(handle, OneTry)
    crash_after_next_checkpoint(site)
    assert notes() == ["x"] * 3 + [""] * 17
    assert site.queue.find(job.id).steps[0].rows == 3
    crash_all_the_way(site)
    assert (notes(), site.queue.find(job.id).steps[0].details) == (["x"] * 20, "20 items")


@on_each_database
def test_a_chunk_that_raises_is_rolled_back_and_done_again(site):
    def handle(job):
        for order in step.each("orders", db.select(Order).filter_by(note=""), size=2):
            order.note += "x"
            ran.append(order.id)
            if ran == [1, 2, 3, 4]:
                raise OSError

    add_orders(5)
    start(handle)
    assert (site.work(), ran, notes()) == (["retry", "done"], [1, 2, 3, 4, 3, 4, 5], ["x"] * 5)


@everywhere
def test_a_long_loop_takes_constant_space(site):
    def handle(job):
        for _ in step.each("numbers", range(40), size=1):
            ran.append(len(site.tables.scan("log:")))

    start(handle)
    assert (site.work(), max(ran)) == (["done"], 3)


@everywhere
def test_an_attempt_that_wakes_up_late_cannot_commit_into_a_gap_of_the_log(site):
    def handle(job):
        for number in step.each("numbers", range(8), size=1):
            if number == 2 and not overtaken:
                overtaken.append(site.hand_back(first))
                at_once(1, lambda _: site.work())
            add_order(note=str(number))

    overtaken = []
    start(handle)
    (first,) = site.claim()
    assert (site.attempt(first).kind, notes()) == ("returned", list("01234567"))


@on_each_database
def test_a_break_ends_the_step(site):
    def handle(job):
        for letter in step.each("letters", "abcdef", size=2):
            add_order(note=letter)
            if letter == "c":
                break
        add_order(note="after")
        step.sleep("nap", 60)

    job = start(handle)
    site.hurry()
    assert notes() == ["a", "b", "c", "after"]
    assert states(site, job) == [("letters", "finished"), ("nap", "finished")]


def test_a_release_inside_the_loop_goes_on_with_the_current_item(site):
    def handle(job):
        for letter in step.each("letters", "abcd"):
            if letter == "c" and not ran:
                ran.append(job.attempt)
                job.release()
            add_order(note=letter)

    start(handle)
    assert (site.work(), notes()) == (["retry", "done"], list("abcd"))


lines = sa.Table(
    "step_lines",
    sa.MetaData(),
    sa.Column("region", sa.String(5), primary_key=True),
    sa.Column("number", sa.Integer, primary_key=True, autoincrement=False),
)


@on_each_database
def test_queries_of_every_shape_are_walked_by_their_key(site):
    other = sa.orm.aliased(Order)
    sources = {
        "legacy": lambda: Order.query.filter(Order.id > 1),
        "ordered": lambda: db.select(Order).order_by(Order.id),
        "joined": lambda: db.select(other).join(Order, Order.id <= other.id),
        "column": lambda: db.select(Order.id),
        "columns": lambda: db.select(Order.note, Order.id),
        "composite": lambda: db.select(lines),
    }
    seen = {name: [] for name in sources}

    def handle(job):
        for name, source in sources.items():
            for item in step.each(name, source(), size=2):
                seen[name].append(item.id if isinstance(item, Order) else item)

    lines.drop(db.engine, checkfirst=True)
    lines.create(db.engine)
    db.session.execute(lines.insert().values([("b", 1), ("a", 2), ("a", 1), ("b", 0)]))
    add_orders(3)
    start(handle)
    crash_all_the_way(site)
    assert seen == {
        "legacy": [2, 3],
        "ordered": [1, 2, 3],
        "joined": [1, 2, 3],
        "column": [1, 2, 3],
        "columns": [("", 1), ("", 2), ("", 3)],
        "composite": [("a", 1), ("a", 2), ("b", 0), ("b", 1)],
    }
