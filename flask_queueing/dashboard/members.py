"""A page of a batch's members, with a bound on what one request looks at."""

from collections import Counter

from ..admin.actions import UNFINISHED
from ..admin.members import Members
from ..drivers.base import Driver
from ..jobs.info import BatchInfo, BatchMember
from ..rules.batch_members import NOTED_RESULTS
from .listing import PAGE, Listing, Place, neighbours, page_in_window

_REACH = 200  # members whose states one page may look up
_STATES = ("queued", "delayed", "running", "done", "failed", "cancelled")


def list_members(
    driver: Driver, batch: BatchInfo, state: str, place: Place
) -> tuple[Listing, dict[str, int]]:
    """The page, and how many members are in each state.

    A batch's record counts the members that have not ended only as "pending". Telling the queued
    from the delayed and the running takes a look at each one, which only a small batch gets.
    """
    members = Members(driver, batch.id)
    is_listed = batch.total > _REACH and members.at(range(1))  # Version 0.1.0 listed no members.
    if is_listed:
        counts = {name: getattr(batch, name) for name in ("pending", "done", *NOTED_RESULTS)}
        return _page_of_many(members, batch.total, state, place), counts
    everyone = members.all()
    counts = dict.fromkeys(_STATES, 0) | Counter(member.state for member in everyone)
    return _page(_in_state(everyone, state)[place.start :], place.start), counts


def _page_of_many(members: Members, total: int, state: str, place: Place) -> Listing:
    start = place.start
    if not state:
        return _page(members.at(range(start, start + PAGE + 1)), start)
    if state in NOTED_RESULTS:
        return _page(members.with_result(state, start, PAGE + 1), start)
    if state == "done":
        window = members.at(range(start, start + _REACH))
    else:  # Members run roughly in order, so those that have not ended are looked for from the end.
        window = members.at(range(total - start - _REACH, total - start))[::-1]
    rows = _in_state(window, state)[place.skip :]
    beyond = Place(start + _REACH) if start + _REACH < total else None
    return page_in_window(rows[:PAGE], len(rows), place, PAGE, _REACH, beyond)


def _page(from_start: list[BatchMember], start: int) -> Listing:
    return Listing(from_start[:PAGE], *neighbours(start, len(from_start)))


def _in_state(members: list[BatchMember], state: str) -> list[BatchMember]:
    wanted = {"pending": UNFINISHED, "done": ("done", "skipped")}.get(state, (state,))
    return [member for member in members if not state or member.state in wanted]
