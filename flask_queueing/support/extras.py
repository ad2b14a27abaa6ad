"""Optional dependencies."""

from collections.abc import Iterator
from contextlib import contextmanager

from ..errors import ConfigurationError


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Wrap an import, so that a missing package names the extra that brings it."""
    try:
        yield
    except ImportError as error:
        raise ConfigurationError(
            f"{error.name} is not installed. Install flask-queueing with the extra [{extra}]."
        ) from error
