"""How this process was started, so that others can be started in just the same way."""

import os
import sys
from contextlib import suppress
from pathlib import Path

from ..errors import ConfigurationError

_ESCAPED = "FLASK_QUEUEING_UNPATCHED"  # marks a process that has been through `escape_gevent`


def as_typed(folder: Path) -> Path:
    """A folder as the shell has it, so that a link such as `current` leads to each new release."""
    typed = Path(os.environ.get("PWD", ""))
    return typed if typed.is_absolute() and typed.resolve() == folder else folder


def _starting_folder() -> Path:
    """A script may have changed folders before it imported this package."""
    main = sys.modules.get("__main__")
    file, spec = getattr(main, "__file__", None) or "", getattr(main, "__spec__", None)
    if spec is None:
        # Python has put the starting folder in front of the script's path, if that was relative.
        script = next(iter(sys.argv), "")
        if script and file.endswith(os.sep + script):
            return Path(file.removesuffix(script))
    elif file and not sys.flags.safe_path and str(Path.cwd()) not in sys.path:
        # `python -m` puts the starting folder on the import path, and has found the module there.
        depth: int = spec.name.count(".")
        return Path(file).parents[depth]
    return Path.cwd()


_FOLDER: Path | None = None
with suppress(OSError, IndexError):  # A web process may be in a folder that has been deleted.
    _FOLDER = as_typed(_starting_folder())


class Launch:
    """The command line, folder, environment and output of this process, before the app loads."""

    def __init__(self) -> None:
        self._has_escaped = bool(os.environ.pop(_ESCAPED, None))
        self.command = [sys.executable, *sys.orig_argv[1:]]
        self.folder = _FOLDER
        self.environment = dict(os.environ)
        fill_closed_streams()
        self.stdout = os.dup(1)

    def escape_gevent(self) -> None:
        """If gevent has patched this process, start it over with the patching turned off.

        A supervisor needs real threads. With greenlets, one blocking call to the store would hold
        up every timeout and heartbeat. Its children, which run the jobs, are patched as usual.
        """
        monkey = sys.modules.get("gevent.monkey")
        if monkey is None or not monkey.is_anything_patched():
            return
        if self._has_escaped:
            raise ConfigurationError(
                "gevent has patched the worker's main process, which needs real threads. "
                "Start Python without -E, -I and -S, so that the worker can prevent that."
            )
        paths = [str(Path(__file__).with_name("unpatched")), self.environment.get("PYTHONPATH")]
        changes = {"PYTHONPATH": os.pathsep.join(filter(None, paths)), _ESCAPED: "1"}
        os.dup2(self.stdout, 1)
        os.chdir(self.folder or ".")
        os.execve(sys.executable, self.command, self.environment | changes)


def fill_closed_streams() -> None:
    """Otherwise the next pipe or connection would become standard output, and be printed to."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
