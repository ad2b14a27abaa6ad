"""`flask queue ...`. Importing each module adds its commands to the group."""

from . import control, failed, setup, work
from .base import commands

__all__ = ["commands", "control", "failed", "setup", "work"]
