"""Jobs standing in line for something that other jobs on their loop hold."""

import asyncio
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from . import bridge


@dataclass(eq=False, slots=True)
class _Place:
    may_go: Callable[[], bool]
    bell: asyncio.Future[None]


class Line:
    """First come, first served. Whoever may have made room calls `move_all`."""

    _occupied: "set[Line]" = set()

    def __init__(self) -> None:
        self._places: deque[_Place] = deque()

    def __bool__(self) -> bool:
        return bool(self._places)

    @classmethod
    def move_all(cls) -> None:
        for line in cls._occupied:
            line.call_the_first()

    def wait_until(self, may_go: Callable[[], bool], *, at_the_front: bool = False) -> None:
        loop = asyncio.get_running_loop()
        place = _Place(may_go, loop.create_future())
        self._places.insert(0 if at_the_front else len(self._places), place)
        self._occupied.add(self)
        try:
            bridge.wait(place.bell)
            while not may_go():
                place.bell = loop.create_future()
                bridge.wait(place.bell)
        finally:
            self._places.remove(place)
            if not self._places:
                self._occupied.discard(self)

    def call_the_first(self) -> None:
        first = self._places[0]
        if not first.bell.done() and first.may_go():
            first.bell.set_result(None)
