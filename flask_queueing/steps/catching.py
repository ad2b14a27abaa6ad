"""The errors of steps that a job has caught.

A later pass has to take the same path through `handle`. If such a step ran again and succeeded, the
job would have done both it and its fallback. So its error is stored, and raised again.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

from ..errors import StepError
from ..format.log_entries import StepRaised
from ..rules.steps import StepHistory
from ..support.naming import class_name, find_imported


class CaughtErrors:
    """The errors that steps have raised in one pass."""

    def __init__(self, pack: Callable[[str, object], str], unpack: Callable[[str], Any]) -> None:
        self._pack, self._unpack = pack, unpack
        self._raised: list[tuple[str, Exception]] = []
        self._saved = 0  # So many of those are in the job's log.
        self._calls: Counter[str] = Counter()

    def note(self, name: str, error: Exception) -> None:
        self._raised.append((name, error))
        self._calls[name] += 1

    def calls_of(self, name: str) -> int:
        """How often the step has raised in this pass."""
        return self._calls[name]

    def replay(self, name: str, history: StepHistory) -> Exception | None:
        """What this call of the step raised on an earlier pass."""
        stored = history.errors.get(name, [])
        if self._calls[name] >= len(stored):
            return None
        if (error := self._rebuild(stored[self._calls[name]])) is not None:
            self._raised.insert(self._saved, (name, error))
            self._saved += 1
            self._calls[name] += 1
        return error

    def note_saved(self) -> None:
        self._saved = len(self._raised)

    def unsaved(self) -> list[StepRaised]:
        """These go with the next checkpoint, which shows that the job has gone on after them."""
        unsaved = self._raised[self._saved :]
        return [StepRaised(name, self._stored_form(name, error)) for name, error in unsaved]

    def steps_behind(self, ending: BaseException) -> list[str]:
        """The steps whose stored errors are what the attempt ends with, or have led to that."""
        chain = {id(error) for error in _with_its_causes(ending)}
        return sorted({name for name, error in self._raised[: self._saved] if id(error) in chain})

    def _stored_form(self, name: str, error: Exception) -> str:
        """An argument or an attribute that cannot be stored becomes None."""

        def storable(value: object) -> object:
            try:
                self._pack(name, value)
            except StepError:
                return None
            return value

        arguments = [storable(value) for value in error.args]
        attributes = {key: storable(value) for key, value in vars(error).items()}
        kind = class_name(type(error))
        return self._pack(name, storable((kind, arguments, attributes)) or (kind, [], {}))

    def _rebuild(self, stored: StepRaised) -> Exception | None:
        """None if its class has gone, and then the step runs again."""
        name, arguments, attributes = self._unpack(stored.error)
        kind = find_imported(name)
        if not (isinstance(kind, type) and issubclass(kind, Exception)):
            return None
        try:
            error = kind.__new__(kind, *arguments)  # Its `__init__` may take other arguments.
        except (TypeError, ValueError):
            return None
        error.args = tuple(arguments)
        vars(error).update(attributes)
        return error


def _with_its_causes(ending: BaseException) -> Iterator[BaseException]:
    error: BaseException | None = ending
    while error is not None:
        yield error
        if error.__cause__ is not None:
            yield error.__cause__
        error = error.__context__
