"""Which of an app's listeners hear which event."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

from ..jobs.events import (
    Event,
    QueuedListener,
    event_classes,
    handler_of,
    heard_by,
    listener_classes,
    note_subscribing,
)
from ..jobs.services import Needs
from ..jobs.spec import Spec, name_of, spec_of
from ..support.naming import source_line
from .discovery import LateDiscovery, belongs_to
from .registrations import Registrations


@dataclass(frozen=True)
class Subscription:
    """One listener, with the events that it hears."""

    listener: Any  # a Listener class, a QueuedListener class, or a function
    events: tuple[type[Event], ...]
    needs: Needs
    file: str
    line: int

    @property
    def name(self) -> str:
        return str(self.listener.__name__)

    @property
    def spec(self) -> Spec | None:
        """None for a listener that runs in the caller."""
        is_queued = isinstance(self.listener, type) and issubclass(self.listener, QueuedListener)
        return spec_of(self.listener) if is_queued else None

    @property
    def queue(self) -> str | None:
        """For people to read. None for a listener that runs in the caller."""
        if (spec := self.spec) is None:
            return None
        return "(chosen by the event)" if "queue" in spec.option_methods else spec.options.queue

    @property
    def after_commit(self) -> bool:
        return bool(getattr(self.listener, "after_commit", False))


def subscribe(listener: Any) -> Subscription:
    events, handler = heard_by(listener), handler_of(listener)
    needs = Needs(handler, skip=1 if handler is listener else 2)
    return Subscription(listener, events, needs, *source_line(handler))


class Subscriptions:
    """The listeners of one app: those defined in its packages, and those registered by hand."""

    def __init__(self, registered: Registrations, packages: Callable[[], Collection[str]]) -> None:
        self._registered = registered
        self._packages = packages
        self.late_discovery: LateDiscovery | None = None  # None if `QUEUE_DISCOVER` is set
        self._seen: object = None
        self._subscriptions: list[Subscription] = []

    def all(self) -> list[Subscription]:
        """In the order in which they run. Rebuilt whenever a listener has been defined since."""
        if self.late_discovery:
            self.late_discovery.catch_up()
        defined, by_hand = list(listener_classes.values()), list(self._registered.listeners)
        if self._seen != (defined, by_hand):
            note_subscribing()
            found = [cls for cls in defined if belongs_to(self._packages(), cls.__module__)]
            unique = {name_of(x) if isinstance(x, type) else x: x for x in [*found, *by_hand]}
            ordered = sorted(unique.values(), key=lambda listener: getattr(listener, "order", 0))
            self._subscriptions = list(map(subscribe, ordered))
            self._seen = defined, by_hand
        return self._subscriptions

    def of(self, event: type[Event]) -> list[Subscription]:
        return [s for s in self.all() if issubclass(event, s.events)]

    def map(self) -> dict[type[Event], list[Subscription]]:
        """Each of the app's events with its listeners, heard or not."""
        self.all()  # This may import more events.
        packages = self._packages()
        events = [cls for cls in event_classes.values() if belongs_to(packages, cls.__module__)]
        return {event: self.of(event) for event in sorted(events, key=lambda cls: cls.__name__)}
