"""A name means one class, since a worker has only the name to go by.

When a class is defined under a name that is taken, one of three things happens:

- If a module is being reloaded, or an app factory runs again, it is the old class's new version.
- If both were defined while modules were imported, that is an error at once.
- Otherwise it may be a test that defines its class again. The new class displaces the old one,
  and it is an error to use the old one from then on.
"""

from weakref import WeakKeyDictionary

from ..errors import DefinitionError
from ..support.origins import Origin

_origins: WeakKeyDictionary[type, Origin] = WeakKeyDictionary()
_displaced: dict[type, str] = {}  # each with the name that it has lost


def take_name(cls: type, name: str, holder: type | None) -> None:
    """Let a new class have a name. `holder` is the class that has had it so far."""
    origin = _origins[cls] = Origin.here()
    if holder is None or origin.repeats(_origins[holder]):
        return
    if origin.is_import and _origins[holder].is_import:
        raise _clash(cls, name)
    _displaced[holder] = name


def refuse_displaced(cls: type) -> None:
    if cls in _displaced:
        raise _clash(cls, _displaced[cls])


def is_from_app_factory(cls: type) -> bool:
    return _origins[cls].is_in_app_factory


def _clash(cls: type, name: str) -> DefinitionError:
    if hasattr(cls, "job_name"):
        fix = "Give each its own job_name. A decorator under @job needs functools.wraps."
    else:
        fix = "Give each its own name; in a loop or a function, set __qualname__ in the class body."
    return DefinitionError(f"Two definitions are both called {name!r}. {fix}")
