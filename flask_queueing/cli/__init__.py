"""`flask queue ...`. Importing each module adds its commands to the group."""

from . import checks, control, failed, listings, setup, status, unit, work
from .base import commands

__all__ = ["checks", "commands", "control", "failed", "listings", "setup", "status", "unit", "work"]
