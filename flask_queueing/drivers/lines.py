"""The order of a queue's due jobs, as far as it is the same on every store.

A *line* is the due jobs of one queue that have the same priority and fair key, oldest first. The
lines of one priority form a *level*. A claim serves the highest level, whose lines take turns.

A line's name is its level as four digits, and then its key. The highest priority is level 0000.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from math import ceil

from msgspec import Raw

from ..format.payload import rank_of
from .base import Move

LEVEL_DIGITS = 4
PLAIN = "1000"  # the line of the jobs that have neither a priority nor a key

# When very many jobs come due at once, they join their lines a chunk at a time. After so many
# seconds of that, a claim makes do with the lines as they are, and so does a page.
CLAIM_PATIENCE = 1.0
PAGE_PATIENCE = 0.2

Turn = tuple[str, str]  # a line, and the id of one of its jobs
# Given some lines, how many jobs to skip in each, and how many to read, this gives each one's ids.
ReadLines = Callable[[list[str], int, int], Mapping[str, Sequence[str]]]


def line_of(payload: bytes | Raw) -> str:
    priority, key = rank_of(payload)
    return f"{1000 - priority:04}{key}" if priority or key else PLAIN


def level_of(line: str) -> str:
    return line[:LEVEL_DIGITS]


def key_of(line: str) -> str:
    return line[LEVEL_DIGITS:]


def in_rounds(lines: list[str], read: ReadLines, count: int, skip: int = 0) -> list[Turn]:
    """The first `count` turns of these lines. It reads few jobs that it does not return."""
    turns: list[Turn] = []
    while lines and len(turns) < count:
        depth = ceil((count - len(turns)) / len(lines))
        found, rounds = read(lines, skip, depth), defaultdict(list)
        for line in lines:
            for number, job_id in enumerate(found.get(line, ())):
                rounds[number].append((line, job_id))
        for one_round in rounds.values():
            turns += one_round
        lines = [line for line in lines if len(found.get(line, ())) == depth]
        skip += depth
    return turns[:count]


def owed_turns(moves: Iterable[Move]) -> dict[str, list[Turn]]:
    """Per queue, the turns that a claim has used up on jobs which now go back to the front.

    Without them, the keys that follow a slow one could be claimed and handed back for ever. Whole
    rounds cost no key anything, so only the rest of the round in which the claim broke off counts.
    """
    levels: defaultdict[tuple[str, str], list[Turn]] = defaultdict(list)
    for move in moves:
        if move.front:
            line = line_of(move.job.payload)
            levels[move.job.queue, level_of(line)].append((line, move.job.id))
    owed: defaultdict[str, list[Turn]] = defaultdict(list)
    for (queue, _), turns in levels.items():
        last_line, _ = turns[-1]
        firsts: dict[str, str] = {}
        for line, job_id in turns:
            firsts.setdefault(line, job_id)
            if line == last_line:
                break
        owed[queue] += firsts.items()
    return owed
