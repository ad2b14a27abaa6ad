"""Events and their listeners. A queued listener is an ordinary job whose argument is the event."""

import dataclasses
import functools
import inspect
import types
import typing
from collections.abc import Callable
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any, ClassVar, dataclass_transform

from ..errors import DefinitionError, UnknownJob
from ..format.shapes import Types
from ..support.annotations import resolve_annotation, signature_of
from ..support.naming import class_name, source_line
from .arguments import declare_arguments
from .base import Queueable
from .current import Transactional, current_client
from .mixins import give_way_to_mixins
from .names import is_from_app_factory, refuse_displaced, take_name
from .options import FIRST_OPTION_NAMES, OPTION_NAMES, Options
from .spec import name_of, refuse_generator, register

# Every class that has been defined, in that order. `app.subscriptions` picks out each app's own.
event_classes: dict[str, "type[Event]"] = {}
listener_classes: dict[str, "type[Listener | QueuedListener]"] = {}
_new_listeners: list[type] = []  # those that no app has subscribed yet

EVENT_TYPES = Types(event_classes.values)
_QUEUED_ONLY = FIRST_OPTION_NAMES - {"after_commit"} | {"middleware", "should_queue", "unique_id"}
_FUNCTION_HOOKS = {"failed", "fair_key", "middleware", "order", "should_queue", "unique_id"}


@dataclass_transform(field_specifiers=(dataclasses.field,))
class Event:
    """Something that has happened. Annotated names are its arguments, as for a job.

    An event with a method `wait_key()` is also stored, for `step.wait_for`.
    """

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        declare_arguments(cls, reserved={"dispatch"})
        name = class_name(cls)
        take_name(cls, name, event_classes.get(name))
        event_classes[name] = cls

    def dispatch(self, *, session: Transactional | None = None) -> None:
        """Call its listeners, and queue the queued ones. What they dispatch goes with `session`."""
        refuse_displaced(type(self))
        client = current_client()
        with nullcontext() if session is None else client.following(session):
            client.notify(self)


class Listener:
    """Runs in the caller. It hears the events that `handle(self, event: OrderPlaced)` names."""

    order: ClassVar[int] = 0  # lower runs first; equals run in the order of their definition
    after_commit: ClassVar[bool] = False

    if TYPE_CHECKING:

        def handle(self, *args: Any, **kwargs: Any) -> Any: ...

    def __init_subclass__(cls, *, abstract: bool = False, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if options := _QUEUED_ONLY.intersection(dir(cls)):
            raise DefinitionError(
                f"{cls.__name__} sets {min(options)}, but a Listener runs in the caller. "
                "Derive it from QueuedListener."
            )
        if not abstract:
            check_early(cls)
            take_name(cls, name_of(cls), listener_classes.get(name_of(cls)))
            _add_listener(cls)


class QueuedListener(Queueable):
    """Runs on a worker. It has a job's options, and its hooks take the event first."""

    order: ClassVar[int] = 0

    def __init_subclass__(cls, *, abstract: bool = False, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if not abstract:
            register(cls, _EventArgument)
            check_early(cls)
            _add_listener(cls)

    def should_queue(self, event: Any) -> bool:
        """Asked in the caller. Return False to sit this event out."""
        return True


give_way_to_mixins(Listener, ["order", "after_commit"])
give_way_to_mixins(QueuedListener, ["order", "should_queue"])


class _EventArgument:
    """The one argument of a queued listener is its event."""

    takes_event = True

    def __init__(self, cls: type[QueuedListener]) -> None:
        if hasattr(cls, "handle_many") and Options.of_class(cls).bulk:
            raise DefinitionError(
                f"{cls.__name__} is a listener, and only a job can have handle_many(). "
                "Dispatch a job that has one from a plain Listener."
            )
        self.handler: Callable[..., Any] = cls.handle
        self.types = Types(event_classes.values)

    def read(self, job: QueuedListener) -> dict[str, Any]:
        return {"event": vars(job)["_event"]}

    def build(self, cls: type, values: dict[str, Any]) -> Any:
        if not isinstance(event := values.get("event"), Event):
            raise UnknownJob(f"{cls.__name__} is a listener, and the payload holds no event.")
        listener = cls()
        vars(listener)["_event"] = event
        return listener


def queued_function(function: Any, options: dict[str, Any]) -> type[QueuedListener]:
    """The listener that calls a function on a worker. An option's function is given the event."""
    if not inspect.isfunction(function):
        raise DefinitionError(
            f"queued=True is for a function, and not for {function!r}. "
            "Derive a class from QueuedListener."
        )
    allowed = OPTION_NAMES | _FUNCTION_HOOKS
    if unknown := options.keys() - allowed:
        raise DefinitionError(
            f"The listener {function.__name__} has no option {min(unknown)!r}. "
            f"The options are {', '.join(sorted(allowed))}."
        )
    refuse_generator(function)
    attributes = {
        name: _as_method(value) if inspect.isfunction(value) else value
        for name, value in {**options, "handle": function}.items()
    }
    if isinstance(layers := options.get("middleware"), list | tuple):
        attributes["middleware"] = lambda self, event: layers
    attributes |= {"__module__": function.__module__, "__qualname__": function.__qualname__}
    # As an abstract class it stays out of `listener_classes`, so only the app that asks has it.
    cls = type(function.__name__, (QueuedListener,), attributes, abstract=True)
    register(cls, _EventArgument)
    function.job_class = cls  # type: ignore[attr-defined]  # A fake looks the function up by this.
    return cls


def _as_method(function: Callable[..., Any]) -> Callable[..., Any]:
    """A method that ignores `self`, and otherwise looks and acts like the function."""

    def call(self: object, /, *args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)

    async def call_async(self: object, /, *args: Any, **kwargs: Any) -> Any:
        return await function(*args, **kwargs)

    method: Any = call_async if inspect.iscoroutinefunction(function) else call
    functools.update_wrapper(method, function)
    signature = signature_of(function)
    first = inspect.Parameter("self", inspect.Parameter.POSITIONAL_ONLY)
    method.__signature__ = signature.replace(parameters=[first, *signature.parameters.values()])
    return typing.cast(Callable[..., Any], method)


def has_wait_key(event: type[Event]) -> bool:
    return inspect.isfunction(getattr(event, "wait_key", None))


def handler_of(listener: Any) -> Any:
    if inspect.isfunction(listener):
        return listener
    if not (isinstance(listener, type) and issubclass(listener, Listener | QueuedListener)):
        raise DefinitionError(f"{listener!r} is not a Listener, a QueuedListener or a function.")
    if not inspect.isfunction(handler := getattr(listener, "handle", None)):
        raise DefinitionError(f"{listener.__name__} has no handle(self, event) method. Add one.")
    return handler


def heard_by(listener: Any) -> tuple[type[Event], ...]:
    """Read a listener's annotation. Anything doubtful is an error, never a silent listener."""
    handler = handler_of(listener)
    file, line = source_line(handler)
    where = f"{file}:{line}: {handler.__qualname__}()"
    parameters = list(signature_of(handler).parameters.values())
    if isinstance(listener, type):
        parameters = parameters[1:]  # The first is `self`.
    if not parameters or (annotation := parameters[0].annotation) is inspect.Parameter.empty:
        raise DefinitionError(f"{where} names no event. Annotate it, as in `event: OrderPlaced`.")
    try:
        resolved = resolve_annotation(annotation, handler)
    except Exception as error:
        raise DefinitionError(
            f"{where} is annotated with {annotation!r}, which cannot be found ({error}). "
            "Check the spelling, and import the event outside `if TYPE_CHECKING`."
        ) from error
    is_union = typing.get_origin(resolved) in (typing.Union, types.UnionType)
    events = typing.get_args(resolved) if is_union else (resolved,)
    for event in events:
        if not (isinstance(event, type) and issubclass(event, Event)):
            raise DefinitionError(
                f"{where} is annotated with {event!r}, which is not an Event. Derive it from Event."
            )
    return events


def check_early(listener: Any) -> None:
    """Check a listener as it is defined, when its event may still be further down the file."""
    try:
        heard_by(listener)
    except DefinitionError as error:
        if not isinstance(error.__cause__, NameError | AttributeError):
            raise


def note_subscribing() -> None:
    """An app is about to subscribe the listeners that have been defined so far."""
    _refuse_lost_listeners()
    _new_listeners.clear()


def _add_listener(cls: "type[Listener | QueuedListener]") -> None:
    listener_classes[name_of(cls)] = cls
    _new_listeners.append(cls)
    _refuse_lost_listeners()


def _refuse_lost_listeners() -> None:
    """Nobody dispatches a listener, so one that an app factory displaces would go unnoticed."""
    replaced = [cls for cls in _new_listeners if listener_classes[name_of(cls)] is not cls]
    for cls in filter(is_from_app_factory, replaced):
        _new_listeners.remove(cls)
        refuse_displaced(cls)
