"""Defining jobs: classes, functions, and the mistakes that are refused."""

import dataclasses
from datetime import datetime
from functools import cached_property
from typing import ClassVar

import pytest

from flask_queueing import Job, current_job, job
from flask_queueing.errors import DefinitionError, DispatchError, QueueError
from flask_queueing.middleware import Skip
from tests.support.site import Order, Say, add_order, db, ran

pytest_plugins = ["tests.support.site_fixtures"]


def define(**attributes):
    return type("Wrong", (Job,), {"handle": lambda self: None} | attributes)


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({"handle": None}, "no handle() method. Add one, or mark a base class"),
        ({"handle": lambda self: (yield)}, "yields, so it would never run"),
        ({"handle": lambda self, order: None}, "arguments go in the class body"),
        ({"__annotations__": {"queue": str}}, "drop the annotation to set the option: queue ="),
        ({"__annotations__": {"attempt": int}}, "argument called 'attempt'. Rename it."),
        ({"__annotations__": {"a": int, "b": int}, "a": 1}, "non-default argument 'b'"),
        ({"__annotations__": {"a": list}, "a": []}, "use default_factory"),
        ({"__slots__": ("a",)}, "cannot have slots"),
        ({"tries": 0}, "Wrong.tries is wrong: 0 is not a whole number of at least 1"),
        ({"tries": True}, "Wrong.tries is wrong"),
        ({"timeout": 0}, "more than 0 seconds"),
        ({"backoff": ()}, "at least one wait"),
        ({"backoff": (10, -1)}, "Wrong.backoff is wrong"),
        ({"queue": "a b"}, "not a queue name"),
        ({"connection": "sqs"}, "use one of database, redis, sync"),
        ({"encrypted": "no"}, "neither True nor False"),
        ({"retry_until": datetime(2030, 1, 1)}, "no time zone"),
        ({"job_name": 7}, "job_name is wrong"),
        ({"job_name": "flask_queueing:PruneFailed"}, "Give one another job_name"),
        ({"unique_for": 60}, "Define unique_id(), or set unique = True"),
        ({"unique": True, "unique_until": "started"}, 'neither "finished" nor "processing"'),
        ({"time_out": 5}, "Did you mean timeout?"),
        ({"max_retries": 5}, "Did you mean tries?"),
        ({"failed": lambda self: None}, "def failed(self, error)"),
        ({"unique_id": property(lambda self: 1)}, "def unique_id(self)"),
        ({"middleware": [Skip(True)]}, "def middleware(self)"),
    ],
)
def test_a_mistake_is_an_error_at_definition_that_says_how_to_fix_it(attributes, message):
    with pytest.raises(DefinitionError) as raised:
        define(**attributes)
    assert message in str(raised.value)


def test_arguments_and_options_are_inherited_as_in_a_dataclass(site):
    class Base(Job, abstract=True):
        first: int

        queue = "mail"
        retries: ClassVar[int] = 9

    class Child(Base):
        rest: list = dataclasses.field(default_factory=list)

        def __post_init__(self):
            self.first += 1

        def handle(self):
            ran.append(self)

    assert site.queue.find(Child(1).dispatch().id).queue == "mail"
    site.work()
    assert ran == [Child(first=1, rest=[])]
    with pytest.raises(TypeError, match="abstract"):
        Base(1)


def test_a_needless_dataclass_decorator_does_no_harm(site):
    @dataclasses.dataclass
    class Habit(Job):
        number: int = 1
        more: list = dataclasses.field(default_factory=list)

        def handle(self):
            return self.number, self.more

    assert Habit(3).dispatch_sync() == (3, [])


def test_state_that_a_worker_would_not_see_is_refused(site):
    class Lazy(Say):
        @cached_property
        def loud(self):
            return self.word.upper()

    lazy = Lazy()
    assert (lazy.loud, lazy.dispatch().state) == ("HELLO", "queued")
    lazy.extra = 1
    with pytest.raises(DispatchError, match=r"Lazy\.extra is set on the instance"):
        lazy.dispatch()


def test_outside_a_run_there_is_no_current_job():
    with pytest.raises(QueueError, match="No job is running"):
        current_job()
    with pytest.raises(QueueError, match="Say is not running"):
        Say().progress(1, 2)


def test_a_queued_job_survives_a_rename_and_a_new_argument_with_a_default(site):
    define(job_name="mail.send", __annotations__={"a": int})(1).dispatch()
    define(
        job_name="mail.send",
        __annotations__={"a": int, "b": int},
        b=2,
        handle=lambda self: ran.append((self.a, self.b)),
    )
    assert (site.work(), ran) == (["done"], [(1, 2)])


def test_a_payload_that_fits_no_class_waits_for_a_deploy_and_then_fails(make_site):
    site = make_site()
    handle = define(__annotations__={"old": int})(1).dispatch()
    define(__annotations__={"new": int})
    assert (site.work(), site.queue.find(handle.id).attempts) == (["waiting"], 0)
    assert make_site(QUEUE_DEPLOY_GRACE=0).hurry() == ["failed"]
    assert "no Wrong.new. Give it a default" in site.queue.find(handle.id).error


@job(queue="images", tries=1)
def resize(self, queue, /, handle=2, *rest, delay=None, **more):
    """Its parameters are named like a job's own attributes."""
    ran.append((self, queue, handle, rest, delay, more))
    return "resized"


def test_a_plain_call_of_a_job_function_stays_a_plain_call(site):
    assert resize(0, 1) == "resized"
    assert (resize.__name__, resize.__doc__[:3], site.counts()) == ("resize", "Its", {})


def test_a_functions_parameters_may_have_any_name(site):
    first = resize.dispatch(0, "q", 3, 4, delay=600, connection={5})
    second = resize.bind(0, "q").dispatch(queue="other")
    assert [site.queue.find(h.id).queue for h in (first, second)] == ["images", "other"]
    site.work()
    assert ran == [(0, "q", 3, (4,), 600, {"connection": {5}}), (0, "q", 2, (), None, {})]
    assert repr(resize.bind(0, 1)).startswith("resize(self=0, queue=1, handle=2")


def test_a_function_gets_models_middleware_uniqueness_and_its_job(site):
    @job(unique=True, middleware=[lambda job, call_next: ran.append("outer") or call_next()])
    def ship(order: Order, fast=False):
        ran.append((order.id, current_job().attempt))

    order = add_order(id=4)
    handles = [ship.dispatch(order), ship.dispatch(order=order, fast=False)]
    db.session.commit()
    assert [handle.state for handle in handles] == ["queued", "duplicate"]
    site.work()
    assert ran == ["outer", (4, 1)]


def test_a_wrong_use_of_the_decorator_is_named(site):
    def plain(number): ...

    def generator():
        yield

    for mistake, message in [
        (lambda: job(retries=3)(plain), "no option 'retries'. The options are"),
        (lambda: job(tries=0)(plain), "plain.tries is wrong"),
        (lambda: job("emails"), "Options go by name"),
        (lambda: job(lambda: None), "a function that has a name"),
        (lambda: job(generator), "never run"),
    ]:
        with pytest.raises(DefinitionError, match=message):
            mistake()
    with pytest.raises(TypeError, match="number"):
        job(plain).dispatch()
    with pytest.raises(DispatchError, match=r"plain\.number cannot be queued"):
        job(plain).dispatch(print)


def test_names_that_later_releases_may_want_stay_free_for_arguments_and_methods(site):
    class Ticket(Job):
        priority: str
        step: int
        bulk: bool
        expires: str

        def using(self):
            return self.priority, self.step

        def snooze(self):
            return self.bulk, self.expires

        def handle(self):
            ran.append((*self.using(), *self.snooze()))

    Ticket("high", 2, True, "never").dispatch()
    assert (site.work(), ran) == (["done"], [("high", 2, True, "never")])
