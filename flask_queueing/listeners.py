"""Which of an app's listeners hear which event, and calling them."""

import inspect
import types
import typing
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from .awaiting import resolve
from .discovery import belongs_to
from .errors import DefinitionError
from .events import Event, Listener, QueuedListener, event_classes, listener_classes
from .naming import class_name, resolve_annotation, source_line
from .runtime import Runtime
from .services import Needs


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
    """Read a listener's annotation. Anything doubtful is an error, never a silent listener."""
    is_class = isinstance(listener, type)
    if not (
        issubclass(listener, Listener | QueuedListener)
        if is_class
        else inspect.isfunction(listener)
    ):
        raise DefinitionError(f"{listener!r} is not a Listener, a QueuedListener or a function.")
    handler: Callable[..., Any] = listener.handle if is_class else listener
    file, line = source_line(handler)
    where = f"{file}:{line}: {handler.__qualname__}()"
    parameters = list(inspect.signature(handler).parameters.values())[is_class:]
    if not parameters or (annotation := parameters[0].annotation) is inspect.Parameter.empty:
        raise DefinitionError(f"{where} names no event. Annotate it, as in `event: OrderPlaced`.")
    try:
        resolved = resolve_annotation(annotation, handler)
    except Exception as error:
        raise DefinitionError(
            f"{where} is annotated with {annotation!r}, which cannot be found ({error}). "
            "Check the spelling, and import the event outside `if TYPE_CHECKING`."
        ) from None
    is_union = typing.get_origin(resolved) in (typing.Union, types.UnionType)
    events = typing.get_args(resolved) if is_union else (resolved,)
    for event in events:
        if not (isinstance(event, type) and issubclass(event, Event)):
            raise DefinitionError(
                f"{where} is annotated with {event!r}, which is not an Event. Derive it from Event."
            )
    return Subscription(listener, events, Needs(handler, skip=is_class + 1), file, line)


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
            # By name, so that an app factory that runs twice registers its functions once.
            unique = {_identity(listener): listener for listener in [*found, *by_hand]}
            subscriptions = map(subscribe, unique.values())
            self._subscriptions = sorted(
                subscriptions, key=lambda s: getattr(s.listener, "order", 0)
            )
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
        """The caller's commit is over, so the listener gets one of its own."""
        self._call(subscription, event)
        if (session := self._runtime.session()) and session.in_transaction():
            session.commit()

    def _call(self, subscription: Subscription, event: Event) -> None:
        listener = subscription.listener
        handler = listener().handle if isinstance(listener, type) else listener
        resolve(handler(event, **self._runtime.services.supply(subscription.needs)))


def _identity(listener: Any) -> object:
    return class_name(listener) if hasattr(listener, "__qualname__") else listener
