"""Which of the queues that have a due job is served next."""

from collections import deque
from itertools import count


class Turns:
    """The order in which the queues that have a due job are served. A round gives each a turn."""

    def __init__(self) -> None:
        self._ready: dict[str, None] = {}  # a set that keeps its order
        self._round: deque[str] = deque()
        self._newcomers: deque[str] = deque()  # They have got a job since the round began.
        self._newcomer_is_next = False
        self._turns = count(1)
        self._last_turn: dict[str, int] = {}
        self._round_began = 0

    @property
    def is_in_a_round(self) -> bool:
        return bool(self._round or self._newcomers)

    def update(self, ready: list[str]) -> None:
        self._ready = dict.fromkeys(ready)
        self._last_turn = {q: turn for q, turn in self._last_turn.items() if q in self._ready}
        self._round = deque(q for q in self._round + self._newcomers if q in self._ready)
        in_round = set(self._round)
        unserved = (q for q in ready if self._last_turn.get(q, 0) <= self._round_began)
        self._newcomers = deque(q for q in unserved if in_round and q not in in_round)

    def next(self) -> str | None:
        if not self.is_in_a_round:
            self._round = deque(sorted(self._ready, key=lambda q: self._last_turn.get(q, 0)))
            self._round_began = next(self._turns)
        # Newcomers get every other turn. So they neither wait for a long round, nor hold it up.
        self._newcomer_is_next = not self._newcomer_is_next
        lines = [self._round, self._newcomers]
        if self._newcomer_is_next:
            lines.reverse()
        if not (line := lines[0] or lines[1]):
            return None
        queue = line.popleft()
        self._last_turn[queue] = next(self._turns)
        return queue

    def drop(self, queue: str) -> None:
        """The queue that was chosen last has no job after all."""
        del self._ready[queue]


class Priorities:
    """The order of `--queue`: the first queue that has a due job is always served."""

    is_in_a_round = False

    def __init__(self, ranks: dict[str, int]) -> None:
        self._ranks = ranks
        self._ready: deque[str] = deque()

    def update(self, ready: list[str]) -> None:
        self._ready = deque(sorted(ready, key=lambda queue: self._ranks[queue.lower()]))

    def next(self) -> str | None:
        return self._ready[0] if self._ready else None

    def drop(self, queue: str) -> None:
        self._ready.remove(queue)
