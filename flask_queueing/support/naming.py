"""What a class is called in a payload."""

import inspect
import sys
from collections.abc import Callable
from functools import cache
from itertools import takewhile
from pathlib import Path
from typing import Any


def module_name(name: str) -> str:
    """`python shop/app.py` calls the module `__main__`, and a worker imports it as `shop.app`."""
    main = sys.modules["__main__"]
    script = getattr(main, "__file__", None)
    if main.__spec__ or script is None:  # It was run with `python -m`, or it is a prompt.
        return main.__spec__.name if main.__spec__ and name == "__main__" else name
    # A module beside the script may import it a second time, as `app`.
    is_script = getattr(sys.modules.get(name), "__file__", None) == script
    return _import_name(script) if is_script else name


@cache
def _import_name(script: str) -> str:
    """The name under which `flask --app` imports a file."""
    path = Path(script).resolve()
    packages = takewhile(lambda folder: (folder / "__init__.py").exists(), path.parents)
    names = [folder.name for folder in packages][::-1]
    return ".".join([*names, path.stem]).removesuffix(".__init__")


def class_name(owner: type | Callable[..., Any]) -> str:
    return f"{module_name(owner.__module__)}:{owner.__qualname__}"


def find_imported(name: str) -> object:
    """What a `class_name` stands for, if its module has been imported. This imports nothing."""
    module, _, qualified = name.partition(":")
    found: object = sys.modules.get("__main__" if module == module_name("__main__") else module)
    for part in qualified.split("."):
        found = inspect.getattr_static(found, part, None)
    return found


def source_line(function: Callable[..., Any]) -> tuple[str, int]:
    code = inspect.unwrap(function).__code__
    return code.co_filename, code.co_firstlineno


def package_of(module: str) -> str:
    return module_name(module).partition(".")[0]


def short_name(name: str) -> str:
    """`shop.jobs:SendInvoice` is `SendInvoice` to people."""
    _, colon, qualified = name.partition(":")
    return qualified.rpartition(".")[2] if colon else name or "(unreadable)"
