"""`work --reload`: a process that keeps one worker running on the newest code.

It never loads the app, so no mistake in the app can end it.
"""

import os
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

from flask.cli import prepare_import

from ..support.extras import needs_extra
from ..support.naming import package_of
from ..support.text import printable
from ..worker.launch import Launch
from ..worker.output import Output
from ..worker.threads import start_thread
from .scaffold import place_of

ENVIRONMENT = "FLASK_QUEUEING_RELOADED"  # marks the worker that a reloader has started


def stop_when_asked() -> None:
    """In the worker. The reloader asks by closing its input, which its death does too."""

    def wait() -> None:
        os.read(0, 1)
        os.kill(os.getpid(), signal.SIGTERM)

    start_thread("reload watcher", wait)


class Reloader:
    """Watches the app's files, and starts the worker again after each change."""

    def __init__(self, app_path: str | None, launch: Launch, output: Output) -> None:
        self._folders = _folders(app_path)
        self._launch, self._output = launch, output
        self._worker: subprocess.Popen[bytes] | None = None
        self._stale = True  # the code has changed since the last worker was started
        self._signals = 0

    def run(self) -> None:
        with needs_extra("reload"):
            import watchfiles

        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, self._on_signal)
        not_ignored = watchfiles.DefaultFilter()
        # The first round starts the worker, so that no change can come before the watching.
        rounds = watchfiles.watch(
            *self._folders,
            watch_filter=lambda change, path: _is_code(path) and not_ignored(change, path),
            debounce=300,
            rust_timeout=100,
            yield_on_timeout=True,
            ignore_permission_denied=True,
        )
        for changes in rounds:
            if changes and not self._signals:
                path = printable(min(path for _, path in changes))
                self._output.notice("reloading", f"{path} has changed. Reloading.")
                self._stale = True
                self._ask_to_stop()
            if not self._tend():
                return

    def _tend(self) -> bool:
        """Start a worker if one is due. False once it is time to leave."""
        if self._worker is not None:
            if self._signals:
                self._ask_to_stop()
            if (code := self._worker.poll()) is None:
                return True
            self._ask_to_stop()
            self._worker = None
            if code == 0 and not self._stale:
                return False  # as for --once, or a restart
            if not (self._stale or self._signals):
                self._output.notice("waiting", "The worker has failed. Waiting for a change.")
        if self._signals:
            return False
        if self._stale:
            self._stale = False
            self._worker = subprocess.Popen(
                self._launch.command,
                cwd=self._launch.folder,
                stdin=subprocess.PIPE,
                env={**self._launch.environment, ENVIRONMENT: "1"},
                start_new_session=True,  # Ctrl-C during a reload must not count as a second signal.
            )
        return True

    def _ask_to_stop(self) -> None:
        if self._worker and self._worker.stdin:
            self._worker.stdin.close()

    def _on_signal(self, number: int, _: object) -> None:
        self._signals += 1
        if self._signals > 1 and self._worker:
            self._worker.send_signal(number)


def _folders(app_path: str | None) -> list[Path]:
    """The working folder, and the app's package if that lies elsewhere."""
    here = Path.cwd()
    if app_path:
        with suppress(ImportError, ValueError):  # The worker reports an app that is not there.
            place = place_of(package_of(prepare_import(app_path.partition(":")[0]))).resolve()
            if not place.is_relative_to(here):
                return [here, place if place.is_dir() else place.parent]
    return [here]


def _is_code(path: str) -> bool:
    return path.endswith(".py") or "templates" in Path(path).parts[:-1]
