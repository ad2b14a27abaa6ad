"""What is worked out once about each job class, and the registry of those classes."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ..errors import DefinitionError
from ..support.naming import class_name, short_name
from .arguments import Arguments
from .options import Options
from .services import Needs


@dataclass(frozen=True, slots=True)
class Spec:
    """A job class or a queued listener, checked and ready to dispatch and to run."""

    cls: type[Any]
    name: str  # as payloads have it
    label: str  # as people read it
    options: Options
    arguments: Arguments
    needs: Needs
    has_unique_id: bool
    has_failed_hook: bool

    def leading_arguments(self, job: object) -> tuple[Any, ...]:
        """What `handle` and the hooks get first: the event for a listener, nothing for a job."""
        return (self.arguments.read(job)["event"],) if self.arguments.takes_event else ()


# These are the only classes that a worker will run. Defining a class is what puts it here.
specs: dict[str, Spec] = {}
_by_class: dict[type, Spec] = {}


def spec_of(cls: type) -> Spec:
    return _by_class[cls]


def register(cls: Any, arguments_of: Callable[[Any], Arguments]) -> None:
    if not callable(getattr(cls, "handle", None)):
        raise DefinitionError(
            f"{cls.__name__} has no handle() method. Add one, or mark a base class with "
            f"`class {cls.__name__}(..., abstract=True)`."
        )
    arguments = arguments_of(cls)
    leading = ["self", "event"] if arguments.takes_event else ["self"]
    _refuse_generator(arguments.handler)
    _check_hooks(cls, leading)
    options, has_unique_id = Options.of_class(cls), hasattr(cls, "unique_id")
    _check_uniqueness(cls, options, has_unique_id)
    name = _name_of(cls)
    specs[name] = _by_class[cls] = Spec(
        cls=cls,
        name=name,
        label=short_name(name),
        options=options,
        arguments=arguments,
        needs=Needs(cls.handle, skip=len(leading)),
        has_unique_id=has_unique_id,
        has_failed_hook=hasattr(cls, "failed"),
    )


def _name_of(cls: type) -> str:
    """A `job_name` is not inherited, or a subclass would take the place of its base."""
    name: str = vars(cls).get("job_name") or class_name(cls)
    if name in specs and class_name(specs[name].cls) != class_name(cls):
        raise DefinitionError(
            f"{cls.__name__} and {specs[name].cls.__name__} are both called {name!r}. "
            "Give one another job_name."
        )
    return name


def _check_uniqueness(cls: type, options: Options, has_unique_id: bool) -> None:
    tunes_a_lock = options.unique_for or options.unique_until != "finished"
    if tunes_a_lock and not (has_unique_id or options.unique):
        raise DefinitionError(
            f"{cls.__name__} sets unique_for or unique_until, and has no key. "
            "Define unique_id(), or set unique = True."
        )


def _refuse_generator(handler: Callable[..., Any]) -> None:
    if inspect.isgeneratorfunction(handler) or inspect.isasyncgenfunction(handler):
        raise DefinitionError(f"{handler.__qualname__}() yields, so it would never run. Return.")


def _check_hooks(cls: type, leading: list[str]) -> None:
    """A wrong hook would otherwise show only on the day that a worker needs it."""
    hooks = {
        "failed": [*leading, "error"],
        "unique_id": leading,
        "middleware": leading,
        "should_queue": leading,
    }
    for name, parameters in hooks.items():
        if hasattr(cls, name) and not _accepts(cls, name, parameters):
            raise DefinitionError(
                f"{cls.__name__}.{name} must be a method: def {name}({', '.join(parameters)})."
            )


def _accepts(cls: type, method: str, parameters: list[str]) -> bool:
    if isinstance(inspect.getattr_static(cls, method), staticmethod | classmethod):
        parameters = parameters[1:]  # These are not passed `self`.
    try:
        inspect.signature(getattr(cls, method)).bind(*parameters)
    except TypeError:
        return False
    return True
