"""Importing an app's jobs, events and listeners. There is no cache to go stale.

Those beside the app are imported by `init_app`. `LateDiscovery` finds the rest.
"""

import contextvars
import importlib
import logging
import pkgutil
import sys
import traceback
from collections.abc import Collection, Iterator
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType

from flask import Flask, appcontext_pushed

from ..errors import ConfigurationError, DefinitionError, QueueError
from ..support.naming import package_of
from ..support.origins import Origin
from .inspection import Source, source_file

log = logging.getLogger("flask_queueing")

KINDS = ("jobs", "events", "listeners")
_LATE_KINDS = (*KINDS, "tasks")

_app_packages: set[str] = set()


class LateDiscovery:
    """Finds the app's `tasks`, and the modules of its blueprints' packages, once it is in use.

    `init_app` is too early for these: blueprints may follow it, and a `tasks` module often imports
    the app. Of these modules, only those that use the queue are imported.
    """

    def __init__(self, app: Flask) -> None:
        self._app = app
        self._blueprints_searched: int | None = None
        self._has_failed = False
        # Every request, command, worker and child pushes an app context before it does anything.
        appcontext_pushed.connect(self._on_app_context, app)

    def catch_up(self) -> None:
        """This costs next to nothing, unless a blueprint has been added since the last call."""
        if self._blueprints_searched == (count := len(self._app.blueprints)):
            return
        try:
            seen: set[str] = set()
            for name, file in self._candidates():
                _import_if_ours(name, file, seen)
        except ConfigurationError:
            if not Origin.here().is_import:
                raise
            return  # It may need the very module that is being imported, and gets another chance.
        self._blueprints_searched = count

    def stop_watching(self) -> None:
        """A worker's child has loaded the whole app, so its jobs need not pay for a look."""
        appcontext_pushed.disconnect(self._on_app_context, self._app)

    def _on_app_context(self, app: Flask, **_: object) -> None:
        is_done = self._blueprints_searched == len(app.blueprints)
        if is_done or self._has_failed or Origin.here().is_import:
            return
        try:
            self.catch_up()
        except QueueError:
            # Flask could not clean up after an error here. A worker, or an event, raises it again.
            self._has_failed = True
            log.exception("Some jobs or listeners could not be imported.")

    def _candidates(self) -> Iterator[tuple[str, Path]]:
        app = self._app
        folders = {} if home_of(app) else {"": [app.root_path]}
        for owner in [app, *app.blueprints.values()]:
            package = _package_holding(owner.import_name)
            while package and package_of(package) != package_of(__name__):
                folders.setdefault(package, getattr(sys.modules.get(package), "__path__", []))
                package = package.rpartition(".")[0]
        for package, places in folders.items():
            for kind in _LATE_KINDS:
                if package or _is_beside(kind, Path(app.root_path)):
                    for place in places:
                        yield from _files_of(f"{package}.{kind}".lstrip("."), Path(place, kind))


def _import_if_ours(name: str, file: Path, seen: set[str]) -> None:
    """A module that is not ours may still name ours, as in `from .billing import charge`."""
    if name in seen:
        return
    seen.add(name)
    if name in sys.modules or (source := Source(name, file)).uses_the_queue():
        # An app context that the module pushes must not outlast its import.
        contextvars.copy_context().run(_import, name)
        return
    for other, its_file in source.passed_on():
        _import_if_ours(other, its_file, seen)


def _files_of(name: str, place: Path) -> Iterator[tuple[str, Path]]:
    """A module with its file or, for a package, each module in it."""
    if file := source_file(place):
        yield name, file
    if place.is_dir() and (file is None or file.parent == place):
        for inner in _inside([str(place)]):
            yield from _files_of(f"{name}.{inner}", place / inner)


def home_of(app: Flask) -> str:
    """The package that holds the app; "" for an app in a file of its own."""
    return _package_holding(app.import_name)


def _package_holding(name: str) -> str:
    module = sys.modules.get(name)
    return (module.__package__ or "") if module else ""


def default_modules(app: Flask) -> list[str]:
    home = home_of(app)
    names = [f"{home}.{kind}" if home else kind for kind in KINDS]
    return [name for name in names if _is_beside(name, Path(app.root_path))]


def own_packages(app: Flask, modules: Collection[str]) -> set[str]:
    packages = {package_of(name) for name in [app.import_name, *modules]}
    _app_packages.update(packages)
    return packages


def belongs_to(packages: Collection[str], module: str) -> bool:
    """A class is this app's unless it sits in the package of another app in this process."""
    package = package_of(module)
    return package in packages or package not in _app_packages


def import_all(names: Collection[str]) -> None:
    for name in names:
        folders = getattr(_import(name), "__path__", [])
        import_all([f"{name}.{inner}" for inner in _inside(folders)])


def _import(name: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except DefinitionError as error:
        origin = _origin(error)
        if str(error).startswith(origin.rpartition(":")[0] or origin):
            raise
        raise DefinitionError(f"{origin}: {error}") from error
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}."):
            raise ConfigurationError(
                f"QUEUE_DISCOVER names {name!r}, which does not exist."
            ) from None
        fix = "Mend it, or its jobs and listeners cannot run."
        if "circular import" in str(error) or "partially initialized" in str(error):
            fix = "Make `queue = Queueing(db=db)` first, and call queue.init_app(app) last."
        raise ConfigurationError(
            f"{_origin(error)}: {name} failed to import ({type(error).__name__}: {error}). " + fix
        ) from error


def _inside(folders: Collection[str]) -> list[str]:
    names = {found.name for found in pkgutil.iter_modules(folders)}
    # pkgutil passes over a folder that has no __init__.py.
    for folder in map(Path, folders):
        names.update(file.relative_to(folder).parts[0] for file in folder.glob("*/**/*.py"))
    return sorted(name for name in names if name != "__main__" and "." not in name)


def _is_beside(name: str, folder: Path) -> bool:
    """Some other `events` on the import path is not the app's."""
    if (spec := find_spec(name)) is None:
        return False
    places = spec.submodule_search_locations or [spec.origin or ""]
    return any(Path(place).resolve().parent == folder.resolve() for place in places)


def _origin(error: BaseException) -> str:
    """The user's own line that is nearest to the error."""
    if isinstance(error, SyntaxError):
        return f"{error.filename}:{error.lineno}"
    frames = [f for f in traceback.extract_tb(error.__traceback__) if f.name == "<module>"]
    return f"{frames[-1].filename}:{frames[-1].lineno}" if frames else "QUEUE_DISCOVER"
