"""Which run of the app's code has defined something.

Code that runs again, as an app factory or a reloaded module does, makes new versions of what it
made before. A loop or a helper function makes several things that only look alike. The things
themselves do not show which of the two has happened, but the call stack does.
"""

import inspect
import sys
import traceback
from dataclasses import dataclass
from itertools import takewhile
from types import CodeType
from typing import NamedTuple

from .naming import module_name, package_of

_app_factories: set[CodeType] = set()  # every function that was running during an `init_app`
_apps_made = 0


class _Call(NamedTuple):
    """One frame of a call stack, without its variables."""

    module: str
    code: CodeType
    line: int


@dataclass(frozen=True)
class Origin:
    """The state of the program at the moment of a definition."""

    functions: tuple[_Call, ...]  # innermost first, and without our own
    module_body: _Call | None  # the top-level code that called them; None on another thread
    apps_made: int

    @classmethod
    def here(cls) -> "Origin":
        functions: list[_Call] = []
        for frame, line in traceback.walk_stack(inspect.currentframe()):
            call = _Call(frame.f_globals.get("__name__", ""), frame.f_code, line)
            if call.code.co_name == "<module>":
                return cls(tuple(functions), call, _apps_made)
            if package_of(call.module) != package_of(__name__):
                functions.append(call)
        return cls(tuple(functions), None, _apps_made)

    @property
    def is_import(self) -> bool:
        """Whether a module was being imported. Tests and requests run under `__main__`."""
        body = self.module_body
        return body is not None and body.module != "__main__" and body.module in sys.modules

    @property
    def is_in_app_factory(self) -> bool:
        """Whether an app factory led here, with no other package, such as Flask, in between."""
        if not self.functions:
            return False
        package = package_of(self.functions[0].module)
        own = takewhile(lambda call: package_of(call.module) == package, self.functions)
        return any(call.code in _app_factories for call in own)

    def repeats(self, earlier: "Origin") -> bool:
        """Whether this is a later run of the module or the app factory that `earlier` was in."""
        return self._reloads(earlier) or self._makes_another_app(earlier)

    def _reloads(self, earlier: "Origin") -> bool:
        now, then = self.module_body, earlier.module_body
        if now is None or then is None:
            return False
        # Python makes a new code object each time that it loads a module.
        return module_name(now.module) == module_name(then.module) and now.code is not then.code

    def _makes_another_app(self, earlier: "Origin") -> bool:
        if self.apps_made == earlier.apps_made:
            return False
        place = self.place_in_factory
        return place is not None and place == earlier.place_in_factory

    @property
    def place_in_factory(self) -> _Call | None:
        """The line that the nearest app factory was at."""
        return next((call for call in self.functions if call.code in _app_factories), None)


def note_new_app() -> None:
    """Call this during `init_app`."""
    global _apps_made
    _apps_made += 1
    _app_factories.update(call.code for call in Origin.here().functions)
