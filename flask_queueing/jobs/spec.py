"""What is worked out once about each job class, and the registry of those classes."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ..errors import DefinitionError
from ..support.annotations import signature_of
from ..support.naming import class_name, short_name
from .arguments import Arguments
from .mixins import as_written
from .names import take_name
from .options import MAY_BE_METHODS, Options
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
    has_fair_key: bool
    handles_many: bool  # `handle_many` is called in the place of `handle`.
    option_methods: tuple[str, ...]  # those of `queue` and `delay` that are methods

    def leading_arguments(self, job: object) -> tuple[Any, ...]:
        """What `handle` and the hooks get first: the event for a listener, nothing for a job."""
        return (self.arguments.read(job)["event"],) if self.arguments.takes_event else ()


class _Specs(dict[str, Spec]):
    """Specs by name. A name that lacks its package also finds its job, if only one job fits.

    Under `python shop/app.py`, the modules beside the script are imported without `shop.`, and
    version 0.1.0 named the script's own jobs in that way too.
    """

    def __missing__(self, name: str) -> Spec:
        fitting = [spec for spec in list(self.values()) if class_name(spec.cls) == spec.name]
        fitting = [spec for spec in fitting if spec.name.endswith(f".{name}")]
        if len(fitting) != 1:
            raise KeyError(name)
        return fitting[0]

    def get(self, name: str, default: None = None) -> Spec | None:  # type: ignore[override]
        try:
            return self[name]
        except KeyError:
            return default


# These are the only classes that a worker will run. Defining a class is what puts it here.
specs = _Specs()
_by_class: dict[type, Spec] = {}


def spec_of(cls: type) -> Spec:
    return _by_class[cls]


def register(cls: Any, arguments_of: Callable[[Any], Arguments]) -> None:
    options, has_unique_id = Options.of_class(cls), hasattr(cls, "unique_id")
    handles_many = _handles_many(cls, options)
    if not (handles_many or callable(getattr(cls, "handle", None))):
        raise DefinitionError(
            f"{cls.__name__} has no handle() method. Add one, or mark a base class with "
            f"`class {cls.__name__}(..., abstract=True)`."
        )
    arguments = arguments_of(cls)
    leading = ["self", "event"] if arguments.takes_event else ["self"]
    refuse_generator(arguments.handler)
    _check_hooks(cls, leading)
    _check_uniqueness(cls, options, has_unique_id)
    needs = Needs(cls.handle_many, skip=1) if handles_many else Needs(cls.handle, skip=len(leading))
    name = _take_name(cls)
    specs[name] = _by_class[cls] = Spec(
        cls=cls,
        name=name,
        label=short_name(name),
        options=options,
        arguments=arguments,
        needs=needs,
        has_unique_id=has_unique_id,
        has_failed_hook=hasattr(cls, "failed"),
        has_fair_key=_is_method(cls, "fair_key") and _accepts(cls, "fair_key", leading),
        handles_many=handles_many,
        option_methods=_option_methods(cls),
    )


def name_of(cls: type) -> str:
    """A `job_name` is not inherited, or a subclass would take the place of its base."""
    return vars(cls).get("job_name") or class_name(cls)


def _take_name(cls: type) -> str:
    name = name_of(cls)
    holder = specs[name].cls if name in specs else None
    if holder and class_name(holder) != class_name(cls):
        raise DefinitionError(
            f"{cls.__name__} and {holder.__name__} are both called {name!r}. "
            "Give one another job_name."
        )
    take_name(cls, name, holder)
    return name


def _handles_many(cls: type[Any], options: Options) -> bool:
    """Without `bulk`, a method of that name is the class's own business."""
    if not hasattr(cls, "handle_many"):
        return False
    if not options.bulk:
        if not hasattr(cls, "handle"):
            raise DefinitionError(f"{cls.__name__}.handle_many() needs a size, as in bulk = 100.")
        return False
    is_on_the_class = isinstance(as_written(cls, "handle_many"), classmethod)
    if not (is_on_the_class and signature_of(cls.handle_many).parameters):
        raise DefinitionError(
            f"{cls.__name__}.handle_many must be a @classmethod: def handle_many(cls, jobs)."
        )
    refuse_generator(cls.handle_many)
    return True


def _check_uniqueness(cls: type, options: Options, has_unique_id: bool) -> None:
    tunes_a_lock = options.unique_for or options.unique_until != "finished"
    if options.debounce and (options.unique or tunes_a_lock):
        raise DefinitionError(
            f"{cls.__name__} sets debounce, which keeps the last of equal jobs, together with "
            "unique, unique_for or unique_until, which keep the first. Remove one or the other; "
            "to undo an inherited option, set it to None."
        )
    if options.max_debounce and not (options.debounce and options.debounce <= options.max_debounce):
        raise DefinitionError(f"{cls.__name__}.max_debounce needs a debounce that is no longer.")
    if tunes_a_lock and not (has_unique_id or options.unique):
        raise DefinitionError(
            f"{cls.__name__} sets unique_for or unique_until, and has no key. "
            "Define unique_id(), or set unique = True."
        )


def refuse_generator(handler: Callable[..., Any]) -> None:
    if inspect.isgeneratorfunction(handler) or inspect.isasyncgenfunction(handler):
        raise DefinitionError(f"{handler.__qualname__}() yields, so it would never run. Return.")


def _check_hooks(cls: type, leading: list[str]) -> None:
    """A wrong hook would otherwise show only on the day that a worker needs it."""
    hooks = {
        "failed": [*leading, "error"],
        "unique_id": leading,
        "middleware": leading,
        "should_queue": leading,
        **dict.fromkeys(_option_methods(cls), leading),
    }
    if _is_method(cls, "backoff"):
        hooks["backoff"] = [*leading, "error"]
    for name, parameters in hooks.items():
        if hasattr(cls, name) and not _accepts(cls, name, parameters):
            raise DefinitionError(
                f"{cls.__name__}.{name} must be a method: def {name}({', '.join(parameters)})."
            )


def _option_methods(cls: type) -> tuple[str, ...]:
    return tuple(name for name in MAY_BE_METHODS if _is_method(cls, name))


def _is_method(cls: type, name: str) -> bool:
    return inspect.isfunction(getattr(cls, name, None))


def _accepts(cls: type, method: str, parameters: list[str]) -> bool:
    if isinstance(as_written(cls, method), staticmethod | classmethod):
        parameters = parameters[1:]  # These are not passed `self`.
    try:
        signature_of(getattr(cls, method)).bind(*parameters)
    except TypeError:
        return False
    return True
