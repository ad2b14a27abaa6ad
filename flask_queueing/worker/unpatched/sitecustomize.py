"""Keeps gevent from patching a supervisor. `Launch.escape_gevent` puts this on PYTHONPATH."""

import importlib
import os
import sys
from contextlib import suppress


def _disarm_gevent() -> None:
    monkey = importlib.import_module("gevent.monkey")
    for name in dir(monkey):
        if name.startswith("patch_"):
            setattr(monkey, name, lambda *args, **options: None)


def _step_aside() -> None:
    """Undo the change to PYTHONPATH, and run the `sitecustomize` that this one has hidden."""
    folder, _, others = os.environ.pop("PYTHONPATH").partition(os.pathsep)
    if others:
        os.environ["PYTHONPATH"] = others
    sys.path.remove(folder)
    this_module = sys.modules.pop(__name__)
    with suppress(ImportError):
        importlib.import_module(__name__)
    sys.modules.setdefault(__name__, this_module)


if __name__ == "sitecustomize":
    _disarm_gevent()
    _step_aside()
