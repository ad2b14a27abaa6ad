"""Jobs whose `handle` a test writes in place, and ways to crash them."""

from flask_queueing import Event, Job
from flask_queueing.attempts.attempt import Attempt
from flask_queueing.format.outcomes import Returned
from tests.support.site import add_order, ran

code = {}  # What `Scripted` does. A test replaces it to stand for a deploy.


class Scripted(Job):
    keep_for = 600
    backoff = 0

    def handle(self):
        return code["handle"](self)


class OneTry(Scripted):
    tries = 1


class Secret(Scripted):
    encrypted = True


class Paid(Event):
    order_id: int
    amount: object = 0

    def wait_key(self):
        return self.order_id


class Refunded(Event):
    order_id: int

    def wait_key(self):
        return self.order_id


def deploy(handle):
    code["handle"] = handle


def start(handle, kind=Scripted):
    deploy(handle)
    return kind().dispatch()


def write(note):
    """A step's function that writes a row, and says that it was called."""

    def function():
        ran.append(note)
        add_order(note=note)
        return note

    return function


def crash_after_next_checkpoint(site):
    """Run the next job up to one checkpoint. Its process then dies without a word."""
    (job,) = site.claim()
    ending = site.run(Attempt(site.setup._replace(is_stopping=lambda: True), job))
    if not (ending.log and ending.log.made_progress):
        site.settle(job, ending)  # There was no checkpoint to crash after.
    else:
        site.lose(job, Returned())


def crash_all_the_way(site):
    """Returns how many attempts it took."""
    attempts = 0
    while site.counts().get("queued"):
        crash_after_next_checkpoint(site)
        attempts += 1
        assert attempts < 100, "The job makes no progress."
    return attempts


def states(site, handle):
    return [(each.name, each.state) for each in site.queue.find(handle.id).steps]
