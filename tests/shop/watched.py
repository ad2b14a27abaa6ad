"""The shop, unchanged, except that each process says what it loads."""

import os
import sys

from sample_app import create_app


def announce(what):
    sys.stderr.write(f"{what} is loaded in process {os.getpid()}\n")


def watch(event, details):
    if event == "import" and details[0] == "weasyprint":
        announce("WeasyPrint")


assert "weasyprint" not in sys.modules
sys.addaudithook(watch)
app = create_app()
announce("The shop")
