"""Real threads and locks, even in a process that gevent has patched."""

import importlib
import sys
from typing import Any


def is_patched() -> bool:
    """Whether gevent has turned threads into greenlets."""
    monkey = sys.modules.get("gevent.monkey")
    return monkey is not None and monkey.is_module_patched("threading")


def _original(module: str, name: str) -> Any:
    if monkey := sys.modules.get("gevent.monkey"):
        return monkey.get_original(module, name)
    return getattr(importlib.import_module(module), name)


new_lock = _original("_thread", "allocate_lock")
sleep = _original("time", "sleep")
start_thread = _original("_thread", "start_new_thread")
thread_id = _original("_thread", "get_ident")
