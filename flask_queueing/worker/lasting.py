"""Set-up that happens inside the first job that needs it, and has to outlast that job."""

import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

from ..jobs.services import Needs, Services
from .process_state import ProcessState


class LastingServices(Services):
    """Services whose factories may set things for the whole process."""

    def __init__(self, factories: dict[Any, Callable[[], Any]], state: ProcessState) -> None:
        super().__init__(factories)
        self._state = state
        self._supplied: set[Needs] = set()

    def supply(self, needs: Needs) -> dict[str, Any]:
        if needs in self._supplied:
            return super().supply(needs)
        with self._state.keeping_changes():
            services = super().supply(needs)
        self._supplied.add(needs)
        return services


class LastingImports:
    """An import finder under which a module may set things for the whole process."""

    def __init__(self, state: ProcessState) -> None:
        self._state = state

    def install(self) -> None:
        if PathFinder in sys.meta_path:
            sys.meta_path.insert(sys.meta_path.index(PathFinder), self)

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path, target)
        if spec and isinstance(loader := spec.loader, SourceFileLoader):  # one for each module
            vars(loader)["exec_module"] = self._state.keeping_changes()(loader.exec_module)
        return spec
