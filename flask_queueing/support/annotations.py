"""Reading annotations, some of which may name things that only a type checker imports.

From Python 3.14, merely looking at such an annotation raises, unless it is asked for as here.
"""

import dataclasses
import inspect
import sys
import typing
from collections.abc import Callable, Iterable, Iterator
from types import SimpleNamespace
from typing import Any

if sys.version_info >= (3, 14):
    from annotationlib import Format

    def annotations_of(owner: type | Callable[..., Any]) -> dict[str, Any]:
        return inspect.get_annotations(owner, format=Format.FORWARDREF)

    def signature_of(function: Callable[..., Any]) -> inspect.Signature:
        return inspect.signature(function, annotation_format=Format.FORWARDREF)

else:
    annotations_of = inspect.get_annotations
    signature_of = inspect.signature


def resolve_annotation(annotation: object, owner: type | Callable[..., Any]) -> Any:
    """Evaluate one annotation, so that an unrelated one that cannot be evaluated does no harm."""
    module = sys.modules.get(owner.__module__)
    holder = SimpleNamespace(__annotations__={"value": annotation})
    nested = {name: value for name, value in vars(owner).items() if isinstance(value, type)}
    return typing.get_type_hints(holder, vars(module) if module else {}, nested)["value"]


def resolvable_annotations(owner: type | Callable[..., Any]) -> Iterator[object]:
    """The annotations of a function, or of a class and its bases, that can be evaluated."""
    for source in owner.__mro__ if isinstance(owner, type) else [owner]:
        for annotation in annotations_of(source).values():
            try:
                yield resolve_annotation(annotation, source)
            except (NameError, AttributeError, TypeError):
                continue


def field_names(cls: type) -> Iterable[str] | None:
    """The fields of a dataclass, a msgspec Struct or a named tuple."""
    if dataclasses.is_dataclass(cls):
        return [field.name for field in dataclasses.fields(cls)]
    if issubclass(cls, tuple):
        return getattr(cls, "_fields", None)
    return getattr(cls, "__struct_fields__", None)
