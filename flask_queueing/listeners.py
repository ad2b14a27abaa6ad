"""Which of an app's listeners hear which event, and calling them."""

import logging
from dataclasses import dataclass
from functools import partial
from typing import Any

from .awaiting import resolve
from .discovery import belongs_to
from .events import Event, event_classes, handler_of, heard_by, listener_classes
from .naming import class_name, source_line
from .runtime import Runtime
from .services import Needs

log = logging.getLogger("flask_queueing")


@dataclass(frozen=True)
class Subscription:
    listener: Any  # a Listener class, a QueuedListener class, or a function
    events: tuple[type[Event], ...]
    needs: Needs
    file: str
    line: int

    @property
    def name(self) -> str:
        return str(self.listener.__name__)

    @property
    def queue(self) -> str | None:
        """None for a listener that runs in the caller."""
        spec = getattr(self.listener, "_spec", None)
        return spec.options.queue if spec else None


def subscribe(listener: Any) -> Subscription:
    events, handler = heard_by(listener), handler_of(listener)
    needs = Needs(handler, skip=1 if handler is listener else 2)
    return Subscription(listener, events, needs, *source_line(handler))


class Listeners:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._seen: object = None
        self._subscriptions: list[Subscription] = []

    def all(self) -> list[Subscription]:
        """In the order in which they run. Rebuilt whenever a listener has been defined since."""
        defined, by_hand = list(listener_classes.values()), list(self._runtime.registered.listeners)
        if self._seen != (defined, by_hand):
            found = [cls for cls in defined if belongs_to(self._runtime.packages, cls.__module__)]
            unique = {class_name(x) if isinstance(x, type) else x: x for x in [*found, *by_hand]}
            ordered = sorted(unique.values(), key=lambda listener: getattr(listener, "order", 0))
            self._subscriptions = list(map(subscribe, ordered))
            self._seen = defined, by_hand
        return self._subscriptions

    def of(self, event: type[Event]) -> list[Subscription]:
        return [s for s in self.all() if issubclass(event, s.events)]

    def map(self) -> dict[type[Event], list[Subscription]]:
        """Each of the app's events with its listeners, heard or not."""
        packages = self._runtime.packages
        events = [cls for cls in event_classes.values() if belongs_to(packages, cls.__module__)]
        return {event: self.of(event) for event in sorted(events, key=lambda cls: cls.__name__)}

    def notify(self, event: Event) -> None:
        runtime = self._runtime
        if runtime.fake is not None:
            runtime.dispatcher.after_commit(type(event).__name__, partial(runtime.fake._saw, event))
        for subscription in self.of(type(event)):
            if subscription.queue is not None:
                listener = subscription.listener._restore({"event": event})
                if listener.should_queue(event):
                    runtime.dispatcher.dispatch(listener)
            elif getattr(subscription.listener, "after_commit", False):
                runtime.dispatcher.after_commit(
                    subscription.name, partial(self._call_late, subscription, event)
                )
            else:
                self._call(subscription, event)

    def _call_late(self, subscription: Subscription, event: Event) -> None:
        """The caller's commit is over and must not seem to fail, so this has one of its own."""
        try:
            self._call(subscription, event)
            if (session := self._runtime.session()) and session.in_transaction():
                session.commit()
        except Exception:
            log.exception("The listener %s raised after the commit.", subscription.name)
            if session := self._runtime.session():
                session.rollback()

    def _call(self, subscription: Subscription, event: Event) -> None:
        listener = subscription.listener
        handler = listener().handle if isinstance(listener, type) else listener
        resolve(handler(event, **self._runtime.services.supply(subscription.needs)))
