"""Jobs that set things for their whole process, and one that looks at what it has been left."""

import contextvars
import decimal
import importlib
import io
import os
import signal
import socket
import sys
from pathlib import Path

from flask_queueing.worker.protocol import ORDERS

from .jobs import Quick
from .parts import lab_file

TENANT = contextvars.ContextVar("tenant", default=None)

NOTED = ("SET_BY", ORDERS)  # The second is the worker's own, and no job should ever see it.


class Client:
    @classmethod
    def connect(cls):
        os.environ["SET_BY_SERVICE"] = "yes"
        return cls()


class Untidy(Quick):
    def work(self):
        signal.signal(signal.SIGALRM, lambda *_: None)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.alarm(600)
        signal.setitimer(signal.ITIMER_VIRTUAL, 600, 600)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
        os.chdir(lab_file(""))
        os.umask(0o777)
        os.environ.update(SET_BY_JOB="yes", PATH="")
        del os.environ["COLUMNS"]
        TENANT.set("acme")
        decimal.getcontext().prec = 2
        socket.setdefaulttimeout(0.001)
        sys.stdout = io.StringIO()


class SettingUp(Quick):
    def handle(self, client: Client):
        os.environ["SET_BY_JOB"] = "yes"
        lab_file("late_import.py").write_text("import os; os.environ['SET_BY_IMPORT'] = 'yes'")
        sys.path.append(str(lab_file("")))
        importlib.import_module("late_import")
        super().handle()


class Looking(Quick):
    def work(self):
        os.umask(umask := os.umask(0))
        state = {
            "handlers": [repr(signal.getsignal(n)) for n in (signal.SIGALRM, signal.SIGTERM)],
            "timers": [signal.getitimer(t) for t in (signal.ITIMER_REAL, signal.ITIMER_VIRTUAL)],
            "mask": list(signal.pthread_sigmask(signal.SIG_BLOCK, [])),
            "folder": Path.cwd(),
            "umask": umask,
            "variables": [os.environ.get(name) for name in ("PATH", "COLUMNS")],
            "tenant": TENANT.get(),
            "precision": decimal.getcontext().prec,
            "timeout": socket.getdefaulttimeout(),
            "stdout": sys.stdout is sys.__stdout__,
        }
        self.note("saw", state=state, set=sorted(n for n in os.environ if n.startswith(NOTED)))
