"""The options of `flask queue work`."""

import math
import re
from dataclasses import dataclass, field
from typing import NamedTuple

from ..support import units

_BETWEEN = re.compile(r"(?<=\d)\s*(?::|-|–|\.{2,3}|,|to)\s*(?=\d)", re.IGNORECASE)


class Processes(NamedTuple):
    """How many children a worker has, when it is idle and when it is busiest."""

    fewest: int = 1
    most: int = 1

    @classmethod
    def parse(cls, text: object) -> "Processes":
        """Read "4", or a range such as "1:8" or "1-8"."""
        if isinstance(text, cls):
            return text
        ends = _BETWEEN.split(str(text), maxsplit=1)
        try:
            fewest, most = units.count(ends[0]), units.count(ends[-1])
        except ValueError:
            problem = f"{text!r} is neither a number of at least 1, nor a range such as 1:8"
            raise ValueError(problem) from None
        if fewest > most:
            raise ValueError(f"the smaller number comes first, as in {most}:{fewest}")
        return cls(fewest, most)


@dataclass(frozen=True)
class Flags:
    """What the supervisor has to know of them."""

    queues: list[str] = field(default_factory=list)
    sleep: float = 1
    max_time: float = math.inf
    max_jobs: float = math.inf
    memory: int | None = None  # bytes
    stop_when_empty: bool = False
    processes: Processes = field(default_factory=Processes)
    threads: int = 1
    tasks: int = 0  # With none, `async def` jobs run on the threads, like any other.
