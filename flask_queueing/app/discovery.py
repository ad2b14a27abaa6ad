"""Importing an app's jobs, events and listeners at start-up. There is no cache to go stale."""

import importlib
import pkgutil
import sys
import traceback
from collections.abc import Collection
from importlib.util import find_spec
from pathlib import Path

from flask import Flask

from ..errors import ConfigurationError, DefinitionError
from ..support.naming import package_of

KINDS = ("jobs", "events", "listeners")

_app_packages: set[str] = set()


def home_of(app: Flask) -> str:
    """The package that holds the app; "" for an app in a file of its own."""
    module = sys.modules.get(app.import_name)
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
        try:
            module = importlib.import_module(name)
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
                f"{_origin(error)}: {name} failed to import ({type(error).__name__}: {error}). "
                + fix
            ) from error
        import_all([f"{name}.{inner}" for inner in _inside(getattr(module, "__path__", []))])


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
