"""Writing a new job, event or listener where discovery will find it."""

import ast
import keyword
import re
import sys
import unicodedata
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from ..app.discovery import default_modules, home_of
from ..app.runtime import Runtime
from ..errors import QueueError
from ..jobs.spec import specs
from ..support.naming import module_name

_TEMPLATES = {
    "Job": '''
class {name}(Job):
    """Annotated names are its arguments, as in `order_id: int`."""

    queue = "default"
    tries = 3
    timeout = 60

    def handle(self) -> None:
        """Do the work. Returning commits the session; raising rolls it back and tries again."""
''',
    "Event": '''
class {name}(Event):
    """Annotated names are its arguments, as in `order_id: int`."""
''',
    "Listener": '''
class {name}(Listener):
    def handle(self, event: {event}) -> None:
        """Runs in the caller, for each event of the annotated class."""
''',
    "QueuedListener": '''
class {name}(QueuedListener):
    queue = "default"
    tries = 3

    def handle(self, event: {event}) -> None:
        """Runs on a worker, for each event of the annotated class."""
''',
}


class Written(NamedTuple):
    path: Path
    appended: bool


def class_name_from(typed: str) -> str:
    """`send-invoice`, `send_invoice.py` and `send invoice` all mean SendInvoice."""
    text = unicodedata.normalize("NFKC", typed).strip().removesuffix(".py")
    parts = re.split(r"[\s_-]+", text.lower() if text.isupper() else text)
    name = "".join(part[:1].upper() + part[1:] for part in parts)
    if not name.isidentifier() or len(name) > 100:
        raise ValueError(f"{typed!r} cannot name a class; write it like SendInvoice")
    if name in _TEMPLATES or keyword.iskeyword(name) or keyword.iskeyword(name.lower()):
        raise ValueError(f"{typed!r} is a reserved word; say what it does, like SendInvoice")
    return name


def write(runtime: Runtime, base: str, name: str, event: str | None = None) -> Written:
    """Give the class a file in the package of its kind, or the end of the module of its kind."""
    kind = "listeners" if base.endswith("Listener") else f"{base.lower()}s"
    module, place = _home(runtime, kind)
    _refuse_known(module, name)
    imports = [("flask_queueing", base)]
    if kind == "listeners":
        imports.append(_find_event(runtime, event) if event else ("flask_queueing", "Event"))
        if imports[-1][1] == name:
            raise QueueError(f"{name} is the event's name. Name the listener for what it does.")
    appended = place.is_file()
    path = place if appended else place / f"{_snake_case(name)}.py"
    try:
        source = path.read_text(encoding="utf-8") if appended else ""
        newline = "\r\n" if appended and b"\r\n" in path.read_bytes() else "\n"
        needed = [(origin, name) for origin, name in imports if not (appended and origin == module)]
        source = _with_imports(source, needed)
        body = _TEMPLATES[base].format(name=name, event=imports[-1][1])
        if not place.exists():
            place.mkdir()
            (place / "__init__.py").touch()
        with path.open("w" if appended else "x", encoding="utf-8", newline=newline) as file:
            file.write(f"{source.rstrip()}\n\n{body}")
    except FileExistsError:
        raise QueueError(f"{path} exists already. Choose another name.") from None
    except (OSError, SyntaxError, UnicodeError) as error:
        raise QueueError(f"{path} cannot be written ({error}). Add the class by hand.") from None
    return Written(path, appended)


def _with_imports(source: str, imports: list[tuple[str, str]]) -> str:
    """Add the missing `from module import name` lines below the imports at the top."""
    tree, known = ast.parse(source), set[str]()
    statements, end = tree.body, 0
    if ast.get_docstring(tree) is not None:
        end, statements = statements[0].end_lineno or 0, statements[1:]
    for node in statements:
        if not isinstance(node, ast.Import | ast.ImportFrom):
            break
        end = node.end_lineno or 0
        known.update(alias.asname or alias.name for alias in node.names)
    new = [f"from {module} import {name}\n" for module, name in imports if name not in known]
    lines = f"{source.rstrip()}\n".splitlines(keepends=True) if source.strip() else []
    return "".join([*lines[:end], "\n".join(new), *lines[end:]])


def _home(runtime: Runtime, kind: str) -> tuple[str, Path]:
    """A discovered module and its file, or a package and its folder, which may be still to make."""
    app, listed = runtime.app, runtime.settings.discover
    names = default_modules(app) if listed is None else listed
    fitting = [name for name in names if name.rpartition(".")[2] == kind]
    if listed is None and not fitting:
        tasks = f"{home_of(app)}.tasks".lstrip(".")
        modules = (f"{spec.cls.__module__}." for spec in specs.values())
        if kind == "jobs" and any(module.startswith(f"{tasks}.") for module in modules):
            return tasks, place_of(tasks)  # The app keeps its jobs there.
        return f"{home_of(app)}.{kind}".lstrip("."), Path(app.root_path, kind)
    if not names:
        raise QueueError(
            "QUEUE_DISCOVER is empty, so no file would be found. Name a package in it."
        )
    name = (fitting or names)[0]
    name = f"{name}.{kind}" if f"{name}.{kind}" in sys.modules else name
    return name, place_of(name)


def place_of(module: str) -> Path:
    """A package's folder or a module's file, found without importing it."""
    if (spec := find_spec(module)) is None:
        raise ModuleNotFoundError(module)
    return Path(next(iter(spec.submodule_search_locations or [spec.origin or ""])))


def _refuse_known(home: str, name: str) -> None:
    for title, module in list(sys.modules.items()):
        if f"{title}.".startswith(f"{home}.") and name in vars(module):
            raise QueueError(f"{name} exists already, in {module.__file__}. Choose another name.")


def _find_event(runtime: Runtime, name: str) -> tuple[str, str]:
    for event in runtime.subscriptions.map():
        if event.__qualname__.lower() == name.lower():
            if event.__module__ in (runtime.app.import_name, home_of(runtime.app)):
                raise QueueError(
                    f"{event.__name__} is in the app's own module, which is still loading when "
                    "listeners are imported. Move it to a module called events."
                )
            return module_name(event.__module__), event.__name__
    raise QueueError(f"This app has no event {name}. `flask queue make event {name}` writes it.")


def _snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", name).lower()
