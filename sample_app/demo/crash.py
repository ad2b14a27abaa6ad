"""Kills the worker's process in the middle of an invoice, when the panel asks for it."""

import os
import signal
from pathlib import Path

from flask import Flask, before_render_template
from flask_mail import Message, email_dispatched
from jinja2 import Template

from .app import data_folder

MOMENTS = {"never": "No", "before": "Before the mail", "after": "After it"}


def _mark(moment: str) -> Path:
    """A file, because only one process can be the one that deletes it."""
    return data_folder() / f"crash-{moment}"


def planned() -> str:
    return next((moment for moment in MOMENTS if _mark(moment).exists()), "never")


def plan(moment: str) -> None:
    _mark(planned()).unlink(missing_ok=True)
    _mark(moment).touch()


def _crash_if_planned(moment: str) -> None:
    try:
        _mark(moment).unlink()
    except FileNotFoundError:
        return
    os.kill(os.getpid(), signal.SIGKILL)


def _before_the_mail(app: Flask, template: Template, **_: object) -> None:
    if template.name == "mail/invoice.txt":
        _crash_if_planned("before")


def _after_the_mail(app: Flask, message: Message) -> None:
    if message.attachments:
        _crash_if_planned("after")


def obey_the_panel(app: Flask) -> None:
    before_render_template.connect(_before_the_mail, app)
    email_dispatched.connect(_after_the_mail, app)
