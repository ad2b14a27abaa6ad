"""From Python 3.14, a bare annotation may name what only a type checker imports."""

import enum
import sys
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import pytest

from flask_queueing import Event, Job, Listener, QueuedListener, job
from flask_queueing.errors import DefinitionError
from tests.support.site import ran, saved_order

if TYPE_CHECKING:
    from tests.support.site import Order

pytest_plugins = ["tests.support.site_fixtures"]
pytestmark = pytest.mark.skipif(sys.version_info < (3, 14), reason="Annotations are not lazy.")


class Speed(enum.Enum):
    FAST = 1


class Mailer: ...


def test_jobs_and_functions(site):
    @dataclass
    class Parcel:
        order: Order
        speed: Speed

    class Send(Job):
        parcel: Parcel
        orders: list[Order]
        sample: ClassVar[Order | None] = None

        keep_for = 60

        def unique_id(self) -> Order:
            return self.parcel.order

        def handle(self, mailer: Mailer) -> Order:
            ran.append((self.parcel.speed, type(mailer)))
            return self.orders[0]

    @job
    def send(order: Order, speed: Speed) -> Order:
        ran.append((order.id, speed))

    order = saved_order(id=7)
    handle = Send(Parcel(order, Speed.FAST), [order]).dispatch()
    send.dispatch(order, Speed.FAST)
    site.work()
    assert ran == [(Speed.FAST, Mailer), (7, Speed.FAST)]
    assert site.queue.find(handle.id).result is order


def test_events_and_listeners(site):
    class Placed(Event):
        order: Order

    class Now(Listener):
        def handle(self, event: Placed) -> Order:
            ran.append("now")

    class Later(QueuedListener):
        def handle(self, event: Placed, mailer: Mailer) -> Order:
            ran.append(event.order.id)

    for _ in range(2):

        @site.queue.listen
        def function(event: Placed) -> list[Order]:
            ran.append("function")

    Placed(saved_order(id=7)).dispatch()
    site.work()
    assert ran == ["now", "function", 7]


def test_an_event_or_a_service_has_to_be_imported(site):
    class Needy(Job):
        def handle(self, service: Order): ...

    with pytest.raises(DefinitionError, match="outside `if TYPE_CHECKING`"):
        Needy().dispatch_sync()

    @site.queue.listen
    def deaf(event: Order): ...

    with pytest.raises(DefinitionError, match="outside `if TYPE_CHECKING`"):
        site.runtime.subscriptions.all()
