"""What users define: `Job`, and the base that it shares with queued listeners."""

import dataclasses
import inspect
import typing
from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from datetime import datetime
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NoReturn, Self, dataclass_transform

from . import units
from .errors import DefinitionError, DispatchError, JobFailed, QueueError
from .message import short_name
from .naming import class_name
from .options import OPTION_NAMES, Options
from .outcome import Fail, Release
from .runtime import current_runtime
from .services import Needs
from .shapes import Types, build, refuse_strays

if TYPE_CHECKING:
    from .flows import Runnable
    from .handle import Handle
    from .info import BatchInfo
    from .run import Run

Middleware = Callable[[Any, Callable[[], Any]], Any]

current_run: "ContextVar[Run]" = ContextVar("flask_queueing.run")


@dataclasses.dataclass(frozen=True, slots=True)
class Spec:
    """Everything that is worked out once about a job class."""

    cls: "type[Queueable]"
    name: str  # as payloads have it
    label: str  # as people read it
    options: Options
    types: Types
    needs: Needs
    keyed: bool  # defines unique_id()
    has_failed_hook: bool


# The only classes that a worker will run. Defining a class is what puts it here.
specs: dict[str, Spec] = {}


def current_job() -> "Queueable":
    """The job that is running, for code that has no `self`, such as a `@job` function."""
    if (run := current_run.get(None)) is None or run.job is None:
        raise QueueError("No job is running here.")
    return run.job


class Queueable:
    """The options of a job or a queued listener, and what it can do while it runs."""

    queue: ClassVar[str] = "default"
    connection: ClassVar[str | None] = None
    delay: ClassVar[units.Duration | None] = None
    tries: ClassVar[int | None] = None
    timeout: ClassVar[units.Duration | None] = None
    backoff: ClassVar[units.Duration | Sequence[units.Duration] | None] = None
    retry_until: Any = None  # a duration, an aware datetime, or a method that gives one
    after_commit: ClassVar[bool | None] = None
    delete_when_missing_models: ClassVar[bool] = False
    encrypted: ClassVar[bool] = False
    keep_for: ClassVar[units.Duration | None] = None
    job_name: ClassVar[str | None] = None
    unique: ClassVar[bool] = False
    unique_for: ClassVar[units.Duration | None] = None
    unique_until: ClassVar[Literal["finished", "processing"]] = "finished"
    debounce: ClassVar[units.Duration | None] = None

    _spec: ClassVar[Spec]
    # What `handle` and the hooks receive first: nothing for a job, the event for a listener.
    _subject: tuple[Any, ...] = ()

    if TYPE_CHECKING:
        # Subclasses choose the parameters.
        def handle(self, *args: Any, **kwargs: Any) -> Any: ...
        def failed(self, *args: Any, **kwargs: Any) -> Any: ...
        def unique_id(self, *args: Any, **kwargs: Any) -> object: ...

    def middleware(self, *args: Any, **kwargs: Any) -> Sequence[Middleware]:
        """What wraps `handle`, outermost first."""
        return ()

    @property
    def job_id(self) -> str:
        return self._run.id

    @property
    def attempt(self) -> int:
        """The number of this attempt, from 1."""
        return self._run.number

    @property
    def batch(self) -> "BatchInfo | None":
        """The batch that this job is a member or a callback of."""
        return self._run.find_batch()

    def add_to_batch(self, jobs: "Iterable[Runnable]") -> None:
        """Add members to this job's batch, if this attempt succeeds."""
        self._run.add_to_batch(jobs)

    def progress(self, done: float, total: float) -> None:
        self._run.report_progress(done, total)

    def release(self, delay: units.Duration = 0) -> NoReturn:
        """Commit, end this attempt, and try again after `delay`. It uses up a try."""
        raise Release(units.seconds(delay))

    def fail(self, reason: str | BaseException = "The job gave up.") -> NoReturn:
        """Roll back and fail for good, whatever tries are left."""
        raise Fail(reason if isinstance(reason, BaseException) else JobFailed(reason))

    @property
    def _run(self) -> "Run":
        if (run := current_run.get(None)) is None:
            raise QueueError(f"{type(self).__name__} is not running. Try dispatch_sync().")
        return run

    def _arguments(self) -> dict[str, Any]:
        raise NotImplementedError

    @classmethod
    def _restore(cls, arguments: dict[str, Any]) -> Self:
        raise NotImplementedError

    @classmethod
    def _register(cls, types: Types, subject: tuple[str, ...] = ()) -> None:
        if not callable(getattr(cls, "handle", None)):
            raise DefinitionError(
                f"{cls.__name__} has no handle() method. Add one, or mark a base class with "
                f"`class {cls.__name__}(..., abstract=True)`."
            )
        _check_methods(cls, subject)
        name = vars(cls).get("job_name") or class_name(cls)
        if not (isinstance(name, str) and name.isprintable()):
            raise DefinitionError(f"{cls.__name__}.job_name is wrong: it must be a line of text.")
        if name in specs and class_name(specs[name].cls) != class_name(cls):
            raise DefinitionError(
                f"{cls.__name__} and {specs[name].cls.__name__} are both called {name!r}. "
                "Give one another job_name."
            )
        options, keyed = Options.of_class(cls), hasattr(cls, "unique_id")
        locks = options.unique_for or options.unique_until != "finished"
        if locks and not (keyed or options.unique):
            raise DefinitionError(
                f"{cls.__name__} sets unique_for or unique_until, and has no key. "
                "Define unique_id(), or set unique = True."
            )
        cls._spec = specs[name] = Spec(
            cls=cls,
            name=name,
            label=short_name(name),
            options=options,
            types=types,
            needs=Needs(cls.handle, skip=1 + len(subject)),
            keyed=keyed,
            has_failed_hook=hasattr(cls, "failed"),
        )


def _check_methods(cls: type[Queueable], subject: tuple[str, ...]) -> None:
    """A wrong hook would otherwise show only on the day that a worker needs it."""
    handler = getattr(cls, "_function", cls.handle)
    if inspect.isgeneratorfunction(handler) or inspect.isasyncgenfunction(handler):
        raise DefinitionError(f"{handler.__qualname__}() yields, so it would never run. Return.")
    for name, *extra in [("failed", "error"), ("unique_id",), ("middleware",), ("should_queue",)]:
        parameters = ("self", *subject, *extra)
        try:
            if hasattr(cls, name):
                bound = isinstance(inspect.getattr_static(cls, name), staticmethod | classmethod)
                inspect.signature(getattr(cls, name)).bind(*parameters[bound:])
        except TypeError:
            raise DefinitionError(
                f"{cls.__name__}.{name} must be a method: def {name}({', '.join(parameters)})."
            ) from None


def declare_arguments(cls: type, reserved: Iterable[str]) -> None:
    """Make a class a dataclass, unless an argument would hide one of `reserved`."""
    for name, annotation in inspect.get_annotations(cls).items():
        if name in reserved and "ClassVar" not in str(annotation):
            fix = f", or drop the annotation to set the option: {name} = ..."
            raise DefinitionError(
                f"{cls.__name__} cannot have an argument called {name!r}. "
                f"Rename it{fix if name in OPTION_NAMES else '.'}"
            )
    if vars(cls).get("__slots__"):
        raise DefinitionError(f"{cls.__name__} cannot have slots. It needs no @dataclass.")
    factories = {k: v for k, v in vars(cls).items() if isinstance(v, dataclasses.Field)}
    try:
        dataclasses.dataclass(cls)
    except (TypeError, ValueError) as error:
        raise DefinitionError(f"{cls.__name__} has a wrong argument: {error}.") from None
    for name in factories.keys() - vars(cls).keys():
        setattr(cls, name, factories[name])  # A @dataclass, added out of habit, needs them again.


class Dispatchable:
    """A job, a chain or a batch."""

    def dispatch(
        self,
        *,
        queue: str | None = None,
        connection: str | None = None,
        delay: units.Duration | datetime | None = None,
        after_commit: bool | None = None,
    ) -> "Handle":
        """Queue it: with the commit if the session has uncommitted writes, else at once.

        On a chain or a batch, `queue` applies to every job in it.
        """
        return current_runtime().dispatcher.dispatch(self, queue, connection, delay, after_commit)


@dataclass_transform(field_specifiers=(dataclasses.field,))
class Job(Queueable, Dispatchable):
    """Work for a worker. Annotated names are its arguments; plain attributes are its options."""

    _fields: ClassVar[dict[str, None]] = {}

    def __init_subclass__(cls, *, abstract: bool = False, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        declare_arguments(cls, reserved={*dir(Job), "handle", "failed", "unique_id"})
        cls._fields = {field.name: None for field in dataclasses.fields(typing.cast(Any, cls))}
        if abstract:  # Python then refuses to make an instance, which could not be dispatched.
            typing.cast(Any, cls).__abstractmethods__ = frozenset({"handle"})
        else:
            cls._register(cls._argument_types())

    def dispatch_sync(self) -> Any:
        """Run the job here and now, in the caller's session, and return its result."""
        return current_runtime().dispatcher.run_now(self)

    @classmethod
    def _argument_types(cls) -> Types:
        return Types.of(cls)

    def _arguments(self) -> dict[str, Any]:
        state = self.__dict__
        if state.keys() == self._fields.keys():
            return state
        try:
            refuse_strays(self, self._fields)
        except ValueError as error:
            raise DispatchError(f"{error}.") from None
        return {name: getattr(self, name) for name in self._fields}

    @classmethod
    def _restore(cls, arguments: dict[str, Any]) -> Self:
        if arguments.keys() != cls._fields.keys():
            return typing.cast(Self, build(cls, arguments))
        job = object.__new__(cls)
        job.__dict__ = arguments
        return job
