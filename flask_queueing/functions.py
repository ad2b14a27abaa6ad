"""`@job`: a function as a job."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Generic, ParamSpec, Self, TypeVar, overload

from .errors import DefinitionError, UnknownJob
from .jobs import Job, Middleware
from .options import OPTION_NAMES
from .shapes import Types

if TYPE_CHECKING:
    from .handle import Handle

P = ParamSpec("P")
R = TypeVar("R")


class _Call(Job, abstract=True):
    """One call of a function. Its arguments sit apart, so they can have any name."""

    call: inspect.BoundArguments

    _function: ClassVar[Callable[..., Any]]
    _signature: ClassVar[inspect.Signature]

    def handle(self) -> Any:
        return type(self)._function(*self.call.args, **self.call.kwargs)

    @property
    def arguments(self) -> dict[str, Any]:
        return self.call.arguments

    def __repr__(self) -> str:
        arguments = ", ".join(f"{name}={value!r}" for name, value in self.arguments.items())
        return f"{self._spec.label}({arguments})"

    @classmethod
    def _argument_types(cls) -> Types:
        return Types.of(cls._function)

    def _arguments(self) -> dict[str, Any]:
        return self.arguments

    @classmethod
    def _restore(cls, arguments: dict[str, Any]) -> Self:
        call = inspect.BoundArguments(cls._signature, arguments)
        if arguments.keys() != cls._signature.parameters.keys():
            known = arguments.keys() <= cls._signature.parameters.keys()
            call.apply_defaults()
            if not known or len(call.arguments) < len(cls._signature.parameters):
                raise UnknownJob(f"The payload does not fit {cls._spec.label}{cls._signature}.")
        return cls(call)


class JobFunction(Generic[P, R]):
    """A function that can also be queued. Calling it is still a plain call."""

    def __init__(
        self, function: Callable[P, R], middleware: Sequence[Middleware], options: dict[str, Any]
    ) -> None:
        if not getattr(function, "__name__", "").isidentifier():
            raise DefinitionError(
                f"@job takes a function that has a name, not {function!r}. "
                'Options go by name: @job(queue="emails").'
            )
        if unknown := options.keys() - OPTION_NAMES:
            raise DefinitionError(
                f"@job on {function.__name__} has no option {min(unknown)!r}. "
                f"The options are {', '.join(sorted(OPTION_NAMES))}."
            )
        functools.update_wrapper(self, function)
        self._function = function
        attributes = {
            "__module__": function.__module__,
            "__qualname__": function.__qualname__,
            "__repr__": _Call.__repr__,
            "_function": function,
            "_signature": inspect.signature(function),
            "middleware": lambda job: middleware,
        }
        self.job_class: type[_Call] = type(function.__name__, (_Call,), attributes | options)

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        return self._function(*args, **kwargs)

    def bind(self, /, *args: P.args, **kwargs: P.kwargs) -> Job:
        """The call as a `Job`, to dispatch with options or to put in a chain or a batch."""
        call = self.job_class._signature.bind(*args, **kwargs)
        call.apply_defaults()
        return self.job_class(call)

    def dispatch(self, /, *args: P.args, **kwargs: P.kwargs) -> "Handle":
        return self.bind(*args, **kwargs).dispatch()


@overload
def job(function: Callable[P, R], /) -> JobFunction[P, R]: ...
@overload
def job(
    *, middleware: Sequence[Middleware] = (), **options: Any
) -> Callable[[Callable[P, R]], JobFunction[P, R]]: ...
def job(function: Any = None, /, *, middleware: Sequence[Middleware] = (), **options: Any) -> Any:
    """Make a function a job: `@job`, or `@job(tries=5)` with any of a `Job`'s options."""
    decorate = functools.partial(JobFunction, middleware=middleware, options=options)
    return decorate if function is None else decorate(function)
