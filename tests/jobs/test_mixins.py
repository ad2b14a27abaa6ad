"""A mixin's options and hooks apply wherever it stands, and options must not contradict."""

import pytest

from flask_queueing import Event, Job, Listener, QueuedListener
from flask_queueing.errors import DefinitionError
from tests.support.site import add_order, db, ran

pytest_plugins = ["tests.support.site_fixtures"]


def layer(word):
    return lambda job, call_next: ran.append(word) or call_next()


class Payments:
    queue = "payments"
    encrypted = True

    def middleware(self, *event):
        return [layer("mixin")]


def test_a_mixin_after_job_applies(site):
    class Charge(Job, Payments):
        card: str

        def handle(self):
            ran.append((self.queue, self.tries))

    class Refund(Charge):
        queue = "refunds"

        def middleware(self):
            return [*super().middleware(), layer("own")]

    found = site.queue.find(Charge("4242 4242").dispatch().id)
    assert found.queue == "payments" and "4242 4242" not in found.arguments
    Refund("").dispatch()
    site.work()
    assert ran == ["mixin", ("payments", None), "mixin", "own", ("refunds", None)]
    assert (Job.queue, Job.encrypted) == ("default", False)


def test_a_mixin_after_a_listener_applies(site):
    class Paid(Event):
        large: bool

    class Early:
        order = -1

    class Late:
        after_commit = True

    class Picky:
        @staticmethod
        def should_queue(event):
            return event.large

    class Named:
        def handle(self, event: Paid):
            ran.append(type(self).__name__)

    class Last(Listener, Named, Late): ...

    class Second(Listener, Named): ...

    class First(Listener, Named, Early): ...

    class Queued(QueuedListener, Named, Picky, Payments): ...

    add_order()
    Paid(large=True).dispatch()
    db.session.commit()
    site.work()
    assert ran == ["First", "Second", "Last", "mixin", "Queued"]
    Paid(large=False).dispatch()
    assert site.counts() == {}


@pytest.mark.parametrize(
    ("base", "attributes", "message"),
    [
        (Job, {"tries": 0}, "tries is wrong"),
        (Job, {"middleware": []}, "must be a method"),
        (Listener, {"queue": "mail"}, "Derive it from QueuedListener"),
        (Job, {"debounce": 5, "unique": True}, "keeps the last of equal jobs"),
        (Job, {"debounce": 5, "unique_for": 60}, "keeps the last of equal jobs"),
        (Job, {"debounce": 5, "unique_until": "processing"}, "keeps the last of equal jobs"),
    ],
)
def test_a_mistake_in_a_mixin_is_refused(base, attributes, message):
    with pytest.raises(DefinitionError, match=message):
        type("Mixed", (base, type("Mixin", (), attributes)), {"handle": lambda self: None})


def test_what_is_patched_onto_a_mixin_later_applies(monkeypatch):
    class Empty: ...

    class Late(Job, Empty):
        def handle(self): ...

    assert Late().tries is None
    monkeypatch.setattr(Empty, "tries", 9, raising=False)
    monkeypatch.setattr(Empty, "stopping", "the mixin's", raising=False)
    assert (Late().tries, Late().stopping) == (9, "the mixin's")
    monkeypatch.undo()
    assert Late().tries is None and not hasattr(Late, "stopping")
