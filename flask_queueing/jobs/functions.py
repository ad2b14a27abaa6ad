"""`@job`: a function as a job."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Generic, ParamSpec, TypeVar, overload

from ..errors import DefinitionError, UnknownJob
from ..format.shapes import Types
from ..support.annotations import signature_of
from .base import Job, Middleware
from .handle import Handle
from .options import OPTION_NAMES
from .spec import spec_of

P = ParamSpec("P")
R = TypeVar("R")


class _Call(Job, abstract=True):
    """One call of a function. Its arguments sit apart, so they can have any name."""

    call: inspect.BoundArguments

    function: ClassVar[Callable[..., Any]]

    def handle(self) -> Any:
        return type(self).function(*self.call.args, **self.call.kwargs)

    @property
    def arguments(self) -> dict[str, Any]:
        return self.call.arguments

    def __repr__(self) -> str:
        arguments = ", ".join(f"{name}={value!r}" for name, value in self.arguments.items())
        return f"{spec_of(type(self)).label}({arguments})"


class _Parameters:
    """The arguments of a function's job are the function's parameters."""

    takes_event = False

    def __init__(self, cls: type[_Call]) -> None:
        self.handler = cls.function
        self.types = Types.of(cls.function)
        self._signature = signature_of(cls.function)

    def read(self, job: _Call) -> dict[str, Any]:
        return job.arguments

    def build(self, cls: type, values: dict[str, Any]) -> Any:
        call, names = inspect.BoundArguments(self._signature, values), self._signature.parameters
        if values.keys() != names.keys():
            all_are_known = values.keys() <= names.keys()
            call.apply_defaults()
            if not all_are_known or len(call.arguments) < len(names):
                raise UnknownJob(f"The payload does not fit {spec_of(cls).label}{self._signature}.")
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
        if unknown := options.keys() - OPTION_NAMES - {"fair_key"}:
            raise DefinitionError(
                f"@job on {function.__name__} has no option {min(unknown)!r}. "
                f"The options are {', '.join(sorted(OPTION_NAMES))}."
            )
        functools.update_wrapper(self, function)
        self._function = function
        self._signature = signature_of(function)
        attributes = {
            "__module__": function.__module__,
            "__qualname__": function.__qualname__,
            "__repr__": _Call.__repr__,
            "function": function,
            "middleware": lambda job: middleware,
        }
        self.job_class: type[_Call] = type(
            function.__name__, (_Call,), attributes | options, arguments=_Parameters
        )

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        return self._function(*args, **kwargs)

    def bind(self, /, *args: P.args, **kwargs: P.kwargs) -> Job:
        """The call as a `Job`, to dispatch with options or to put in a chain or a batch."""
        call = self._signature.bind(*args, **kwargs)
        call.apply_defaults()
        return self.job_class(call)

    def dispatch(self, /, *args: P.args, **kwargs: P.kwargs) -> Handle:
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
