"""`flask queue ...`. Importing each module adds its commands to the group."""

from . import failed, setup, work
from .base import commands

__all__ = ["commands", "failed", "setup", "work"]
