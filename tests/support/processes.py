import json
import os
import shlex
import shutil
import signal
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil

from .waiting import PATIENCE, wait_for


def is_alive(pid):
    """A zombie counts as dead: in a container, nothing may ever reap it."""
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class Process:
    """A running command with its output. Leaving its `with` block kills it and its descendants."""

    def __init__(self, command, *, input="", **popen_options):
        self.command = [str(word) for word in command]
        # Files, because a pipe that nobody reads would block a talkative process.
        self._streams = Path(tempfile.mkdtemp(prefix="output-"))
        (self._streams / "stdin").write_text(input)
        with (
            (self._streams / "stdin").open() as stdin,
            (self._streams / "stdout").open("a") as stdout,
            (self._streams / "stderr").open("a") as stderr,
        ):
            self._popen = subprocess.Popen(
                self.command,
                stdin=stdin,
                stdout=stdout,
                stderr=stderr,
                start_new_session=True,
                **popen_options,
            )
        self.pid = self._popen.pid
        self._root = psutil.Process(self.pid)
        self._descendants = set()

    @property
    def stdout(self):
        return (self._streams / "stdout").read_text(errors="replace")

    @property
    def stderr(self):
        return (self._streams / "stderr").read_text(errors="replace")

    @property
    def output(self):
        return self.stdout + self.stderr

    def json(self):
        return json.loads(self.stdout)

    @property
    def returncode(self):
        return self._popen.poll()

    @property
    def running(self):
        return self.returncode is None

    @property
    def awake(self):
        return self.running and self._root.status() != psutil.STATUS_STOPPED

    def descendants(self):
        """The living `psutil.Process`es below this one, with any seen before it orphaned them."""
        with suppress(psutil.NoSuchProcess):
            self._descendants.update(self._root.children(recursive=True))
        return [each for each in self._descendants if each.is_running() and is_alive(each.pid)]

    def wait(self, timeout=PATIENCE):
        """Wait for the exit code."""
        wait_for(lambda: not self.running, timeout, explain=lambda: f"the end of {self}")
        return self.returncode

    def wait_for_output(self, text, times=1, timeout=PATIENCE):
        def printed():
            return self.output.count(text) >= times

        def explain():
            return f"{text!r} from {self}"

        wait_for(lambda: printed() or not self.running, timeout, explain=explain)
        assert printed(), f"It ended before {explain()}"

    def send_signal(self, number):
        """Signal this process alone."""
        self.descendants()  # Noted now, so that any it leaves behind can still be killed.
        self._popen.send_signal(number)

    def interrupt(self):
        """Press Ctrl-C, which a terminal sends to the whole process group."""
        self.descendants()
        os.killpg(self.pid, signal.SIGINT)

    def stop(self, number=signal.SIGTERM):
        """Ask it to end, and wait for the exit code."""
        self.send_signal(number)
        return self.wait()

    def freeze(self):
        """Suspend the whole tree, as if its machine hung."""
        # The root goes first, so that it starts no child after the list is made.
        self._popen.send_signal(signal.SIGSTOP)
        wait_for(lambda: not self.awake)
        self._signal_descendants(signal.SIGSTOP)

    def thaw(self):
        self._signal_descendants(signal.SIGCONT)
        self._popen.send_signal(signal.SIGCONT)

    def kill(self):
        """Kill the whole tree, as if its machine died: no process sees another one go."""
        self.freeze()
        self._signal_descendants(signal.SIGKILL)
        self._popen.kill()
        self._popen.wait()
        wait_for(lambda: not self.descendants())

    def _signal_descendants(self, number):
        for process in self.descendants():
            with suppress(psutil.NoSuchProcess):
                process.send_signal(number)

    def close(self):
        self.kill()
        shutil.rmtree(self._streams)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def __str__(self):
        state = "running" if self.running else f"exit code {self.returncode}"
        return f"`{shlex.join(self.command)}` ({state})\n{self.output}"
