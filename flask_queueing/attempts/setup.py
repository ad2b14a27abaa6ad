"""What a worker gives to each of its attempts."""

from collections.abc import Callable
from typing import NamedTuple

from ..app.connections import Connection
from ..app.runtime import Runtime
from ..jobs.options import Defaults


class Setup(NamedTuple):
    """What all the attempts of one worker have in common."""

    runtime: Runtime
    connection: Connection
    defaults: Defaults = Defaults()
    shares_process: bool = False  # Several attempts run in one process at the same time.
    is_stopping: Callable[[], bool] = lambda: False  # The worker has been told to stop.
