"""Events and their listeners. A queued listener is an ordinary job whose argument is the event."""

import dataclasses
from typing import TYPE_CHECKING, Any, ClassVar, Self, dataclass_transform

from .codec import Types
from .errors import DefinitionError, UnknownJob
from .jobs import Queueable, declare_arguments
from .naming import class_name
from .runtime import current_runtime

# Every class that has been defined, in that order. `listeners` picks out each app's own.
event_classes: dict[str, "type[Event]"] = {}
listener_classes: dict[str, "type[Listener | QueuedListener]"] = {}


@dataclass_transform(field_specifiers=(dataclasses.field,))
class Event:
    """Something that has happened. Annotated names are its arguments, as for a job."""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        declare_arguments(cls, reserved={"dispatch"})
        event_classes[class_name(cls)] = cls

    def dispatch(self) -> None:
        """Call its listeners, and queue the queued ones."""
        current_runtime().listeners.notify(self)


class Listener:
    """Runs in the caller. It hears the events that `handle(self, event: OrderPlaced)` names."""

    order: ClassVar[int] = 0  # lower runs first; equals run in the order of their definition
    after_commit: ClassVar[bool] = False

    if TYPE_CHECKING:

        def handle(self, *args: Any, **kwargs: Any) -> Any: ...

    def __init_subclass__(cls, *, abstract: bool = False, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if options := {"queue", "tries", "timeout", "backoff", "delay"} & vars(cls).keys():
            raise DefinitionError(
                f"{cls.__name__} sets {min(options)}, but a Listener runs in the caller. "
                "Derive it from QueuedListener."
            )
        if not abstract:
            _define(cls)


class QueuedListener(Queueable):
    """Runs on a worker. It has a job's options, and its hooks take the event first."""

    order: ClassVar[int] = 0

    def __init_subclass__(cls, *, abstract: bool = False, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if not abstract:
            cls._register(Types(lambda: event_classes.values()), subjects=1)
            _define(cls)

    def should_queue(self, event: Any) -> bool:
        """Asked in the caller. Return False to sit this event out."""
        return True

    def _arguments(self) -> dict[str, Any]:
        return {"event": self._subject[0]}

    @classmethod
    def _restore(cls, arguments: dict[str, Any]) -> Self:
        if not isinstance(event := arguments.get("event"), Event):
            raise UnknownJob(f"{cls.__name__} is a listener, and the payload holds no event.")
        listener = cls()
        listener._subject = (event,)
        return listener


def _define(cls: "type[Listener | QueuedListener]") -> None:
    if not callable(getattr(cls, "handle", None)):
        raise DefinitionError(f"{cls.__name__} has no handle(self, event) method. Add one.")
    listener_classes[class_name(cls)] = cls
