"""What a class is called in a payload, and what its annotations mean."""

import inspect
import sys
import typing
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any


def module_name(name: str) -> str:
    """`python app.py` calls the module `__main__`, and a worker imports it as `app`."""
    if name != "__main__":
        return name
    main = sys.modules[name]
    return main.__spec__.name if main.__spec__ else Path(getattr(main, "__file__", name)).stem


def class_name(owner: type | Callable[..., Any]) -> str:
    return f"{module_name(owner.__module__)}:{owner.__qualname__}"


def resolve_annotation(annotation: object, owner: type | Callable[..., Any]) -> Any:
    """Evaluate one annotation, so that an unrelated one that cannot be evaluated does no harm."""
    module = sys.modules.get(owner.__module__)
    holder = SimpleNamespace(__annotations__={"value": annotation})
    nested = {name: value for name, value in vars(owner).items() if isinstance(value, type)}
    return typing.get_type_hints(holder, vars(module) if module else {}, nested)["value"]


def source_line(function: Callable[..., Any]) -> tuple[str, int]:
    code = inspect.unwrap(function).__code__
    return code.co_filename, code.co_firstlineno


def package_of(module: str) -> str:
    return module_name(module).partition(".")[0]


def short_name(name: str) -> str:
    """`shop.jobs:SendInvoice` is `SendInvoice` to people."""
    _, colon, qualified = name.partition(":")
    return qualified.rpartition(".")[2] if colon else name or "(unreadable)"
