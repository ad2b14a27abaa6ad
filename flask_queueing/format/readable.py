"""A job's stored arguments as people read them. No model is loaded, and no class looked up."""

import json
import re
from contextlib import suppress
from typing import Any

import msgspec

from ..support.naming import short_name
from .payload import Payload

_DAMAGED = (ValueError, TypeError, ArithmeticError, RecursionError)


def arguments_of(payload: Payload) -> str:
    """Indented JSON, with `"Order:42"` for a model and plain values for the other tagged ones."""
    with suppress(*_DAMAGED):
        plain = _plain(msgspec.json.decode(payload.args), [])
        return json.dumps(plain, indent=2, ensure_ascii=False)
    return bytes(payload.args).decode(errors="backslashreplace")


def models_of(payload: Payload) -> list[str]:
    models: list[str] = []
    if payload.typed and not payload.encrypted:
        with suppress(*_DAMAGED):
            _plain(msgspec.json.decode(payload.args), models)
    return models


def split_title(title: str) -> tuple[str, str]:
    """A job's name, which `job_name` may have given spaces, and its models."""
    name, *models = re.split(r" (?=\w+:)", title, maxsplit=1)
    return name, "".join(models)


def _plain(packed: Any, models: list[str]) -> Any:
    if isinstance(packed, list):
        return [_plain(item, models) for item in packed]
    if not isinstance(packed, dict):
        return packed
    match packed.get("$"):
        case ["model", [str(name), list(key)]]:
            models.append(f"{short_name(name)}:{','.join(map(str, _plain(key, models)))}")
            return models[-1]
        case ["enum" | "object" | "registered", [_, value]]:
            return _plain(value, models)
        case ["mapping", [_, list(pairs)]]:
            pairs = _plain(pairs, models)
            by_key = {str(key): value for key, value in pairs}
            return by_key if len(by_key) == len(pairs) else pairs
        case ["pydantic", [_, dict(fields), dict(dumped), dict(state)]]:
            converted = {name: value for name, (value,) in dumped.items()}
            return _plain(fields | converted | state.get("extra", {}), models)
        case ["time" | "datetime", [clock, None, _]]:
            return clock
        case ["time" | "datetime", [clock, zone, _]]:
            return f"{clock} {zone}"
        case ["timedelta", [days, seconds, microseconds]]:
            return f"{days * 86400 + seconds + microseconds / 1e6} s"
        case ["int", digits]:
            return str(int(digits, 16))
        case [_, value]:
            return _plain(value, models)
    return {key: _plain(value, models) for key, value in packed.items()}
