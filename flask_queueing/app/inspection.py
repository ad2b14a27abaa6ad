"""Telling whether a module defines anything for the queue, without importing it.

A module called `tasks` may be full of Celery's or RQ's code, and may even create an app when it is
imported. So its source is read first. It counts as ours if, outside the bodies of its functions, it
uses something of this package: a base class, a decorator, or the app's `Queueing` object.
"""

import ast
import inspect
import sys
from collections.abc import Iterator
from functools import partial
from importlib.util import resolve_name
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType

from ..jobs.functions import JobFunction, job
from ..support.naming import package_of

_OUR_PACKAGE = package_of(__name__)
# An app factory uses the queue, but the tasks of any other queue may call it too.
_WORDS_OF_A_FACTORY = frozenset(["Flask", "init_app"])


class Source:
    """The text of a module that has not been imported."""

    def __init__(self, module: str, file: Path) -> None:
        self._module = module
        self._package = module if file.name == "__init__.py" else module.rpartition(".")[0]
        self._root = file.parents[self._package.count(".") + 1 if self._package else 0]
        self._text = file.read_bytes()
        try:
            self._nodes = list(_run_at_import(ast.parse(self._text, file)))
        except (SyntaxError, ValueError):
            self._nodes = []
        self._imports = list(self._read_imports())

    def uses_the_queue(self) -> bool:
        if not self._nodes:  # If it is ours, its import will report the syntax error.
            return self._mentions_us()
        used = {name for node in self._nodes if (name := _dotted_name(node))}
        return any(self._leads_to_us(name, set()) for name in used | self._decorators_called())

    def passed_on(self) -> Iterator[tuple[str, Path]]:
        """The modules of its own package from which it imports something that it never uses."""
        everything = ast.walk(self._nodes[0]) if self._nodes else ()
        used = {node.id for node in everything if isinstance(node, ast.Name)}
        for bound, full in self._imports:
            if bound in used or (self._package and package_of(full) != package_of(self._package)):
                continue
            for module in filter(None, [full, full.rpartition(".")[0]]):
                if file := source_file(self._root.joinpath(*module.split("."))):
                    yield module, file
                    break

    def _decorators_called(self) -> set[str]:
        """Names such as `job` and `queue.listen`, in its own functions that run at its import."""
        called = {_dotted_name(node.func) for node in self._nodes if isinstance(node, ast.Call)}
        for node in self._nodes:
            called.update(map(_dotted_name, getattr(node, "decorator_list", ())))
        parts = [part for name in called if name for part in self._parts_defining(name)]
        names = {_dotted_name(node) for part in parts for node in ast.walk(part)}
        return {name for name in names if name and name.rpartition(".")[2] in ("job", "listen")}

    def _parts_defining(self, name: str) -> list[ast.AST]:
        return [part for node in self._nodes for part in _makings(name, node)]

    def _mentions_us(self) -> bool:
        return _OUR_PACKAGE.encode() in self._text

    def _read_imports(self) -> Iterator[tuple[str, str]]:
        """Each name that an import binds, with the full name of what it is bound to."""
        for node in self._nodes:
            if isinstance(node, ast.Import):
                for alias in node.names:
                    top = alias.name.partition(".")[0]
                    yield (alias.asname, alias.name) if alias.asname else (top, top)
            elif isinstance(node, ast.ImportFrom):
                try:
                    origin = resolve_name("." * node.level + (node.module or ""), self._package)
                except ImportError:
                    continue
                for alias in node.names:
                    yield alias.asname or alias.name, f"{origin}.{alias.name}"

    def _full_names(self, name: str) -> Iterator[str]:
        """What a name in this module may stand for, if it was imported."""
        first, dot, rest = name.partition(".")
        for bound, full in self._imports:
            if bound == first:
                yield full + dot + rest
            elif bound == "*":
                yield full.removesuffix("*") + name

    def _leads_to_us(self, name: str, seen: set[str]) -> bool:
        for full in set(self._full_names(name)) - seen:
            seen.add(full)
            if package_of(full) == _OUR_PACKAGE or self._names_ours(full, seen):
                return True
        return False

    def _names_ours(self, full_name: str, seen: set[str]) -> bool:
        """Look at the object if its module has been imported, and else at that module's source."""
        parts = full_name.split(".")
        for end in range(len(parts) - 1, 0, -1):
            module, attributes = ".".join(parts[:end]), parts[end:]
            if module in sys.modules:
                return _is_ours(inspect.getattr_static(sys.modules[module], attributes[0], None))
            if file := source_file(self._root.joinpath(*parts[:end])):
                return Source(module, file).offers_ours(".".join(attributes), seen)
        return False

    def offers_ours(self, name: str, seen: set[str]) -> bool:
        """Whether another module gets something of ours when it imports this name from here."""
        if self._leads_to_us(name, seen):
            return True
        first = name.partition(".")[0]
        if (here := f"{self._module}:{first}") in seen:
            return False
        seen.add(here)
        parts = self._parts_defining(first)
        used = {_dotted_name(node) for part in parts for node in ast.walk(part)}
        return any(self.offers_ours(each, seen) for each in used if each)


def _makings(name: str, node: ast.AST) -> list[ast.AST]:
    """If this statement defines the name, the parts that decide whether it is ours."""
    match node:
        case ast.ClassDef() if node.name == name:
            return [*node.bases]
        case ast.FunctionDef() if node.name == name:
            words = {(_dotted_name(each) or "").rpartition(".")[2] for each in ast.walk(node)}
            return [] if words & _WORDS_OF_A_FACTORY else [*node.body]
        case ast.Assign() if name in map(_dotted_name, node.targets):
            return [node.value]
        case ast.AnnAssign(value=ast.expr() as value) if name == _dotted_name(node.target):
            return [value]
    return []


def source_file(place: Path) -> Path | None:
    """The file of the package or the module at this place, which has no suffix."""
    candidates = place / "__init__.py", place.with_name(f"{place.name}.py")
    return next((file for file in candidates if file.is_file()), None)


def _run_at_import(node: ast.AST) -> Iterator[ast.AST]:
    yield node
    inner: list[ast.AST] = list(ast.iter_child_nodes(node))
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
        inner = list(node.decorator_list)
    elif isinstance(node, ast.Lambda):
        inner = []
    for each in inner:
        yield from _run_at_import(each)


def _dotted_name(node: ast.AST) -> str | None:
    if isinstance(node, ast.Attribute) and (owner := _dotted_name(node.value)):
        return f"{owner}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else None


def _is_ours(value: object) -> bool:
    """This goes by `type()`, because `isinstance` would wake a proxy such as `current_app`."""
    if type(value) is partial:  # as in `mail_job = job(queue="mail")`
        return _is_ours(value.func)
    if type(value) is MethodType:  # as in `hears = queue.listen`
        return _is_ours(value.__self__)
    if type(value) is FunctionType:
        return package_of(value.__module__ or "") == _OUR_PACKAGE or _is_decorator(value, set())
    cls = value if issubclass(type(value), type) else type(value)
    return any(package_of(base.__module__) == _OUR_PACKAGE for base in inspect.getmro(cls))  # type: ignore[arg-type]


def _is_decorator(value: object, seen: set[FunctionType]) -> bool:
    """Whether this is `job`, or something of the app's that calls it or `queue.listen`."""
    if type(value) is partial:
        return _is_decorator(value.func, seen)
    if value is job or value is JobFunction:  # `job(queue="mail")` gives a partial of the second.
        return True
    if type(value) is not FunctionType or value in seen:
        return False
    seen.add(value)
    names = set(_global_names(value.__code__))
    if names & _WORDS_OF_A_FACTORY:
        return False
    used = [value.__globals__.get(name) for name in names]
    used += [vars(each).get(name) for each in used if type(each) is ModuleType for name in names]
    if "listen" in names and any(map(_is_the_queue, used)):
        return True
    return any(_is_decorator(each, seen) for each in used)


def _is_the_queue(value: object) -> bool:
    return hasattr(type(value), "listen") and _is_ours(type(value))


def _global_names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _global_names(constant)
