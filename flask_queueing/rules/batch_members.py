"""Which members a batch has. Its own record holds only their counts."""

from collections.abc import Collection, Sequence

import msgspec
from msgspec import Struct

from ..drivers.base import Driver, Transaction
from ..format.plans import ChainPlan, Plan, Result
from ..format.stored import NewJob

HALTED = "halted-batch:"
NOTED_RESULTS = ("failed", "cancelled")  # Most members succeed, so only these get a record.

_PER_RECORD = 1000
_Listed = list[tuple[str, str]]  # ids and titles


class Sweep(Struct, frozen=True):
    """Kept at `halted-batch:<id>` until the batch finishes. See `admin/halting.py`."""

    position: int = 0  # The members from here on have not been looked at.
    unfinished: tuple[str, ...] = ()  # earlier members that could not be cancelled yet


def members_prefix(batch_id: str) -> str:
    return f"members:{batch_id}:"


def list_members(tx: Transaction, batch_id: str, plans: Sequence[Plan], first: int) -> None:
    """`first` is the number of members that the batch had before these."""
    for start in range(0, len(plans), _PER_RECORD):
        listed = [(plan.id, title_of(plan)) for plan in plans[start : start + _PER_RECORD]]
        tx.put(_list_key(batch_id, first + start), listed)


def read_titles(driver: Driver, batch_id: str) -> dict[str, str]:
    """Each member's title by its id, in order."""
    lists = driver.records(f"{members_prefix(batch_id)}list:", _Listed).values()
    return {member_id: title for listed in lists for member_id, title in listed}


def read_some_titles(driver: Driver, batch_id: str, positions: range) -> dict[str, str]:
    """Like `read_titles`, for the members at these positions."""
    # Members can be added in any number, so a record may begin at any position.
    firsts = range(max(positions.start - _PER_RECORD + 1, 0), positions.stop)
    keys = {_list_key(batch_id, first): first for first in firsts}
    return {
        member_id: title
        for key, raw in sorted(driver.read(keys).items())
        for position, (member_id, title) in enumerate(
            msgspec.json.decode(raw, type=_Listed), keys[key]
        )
        if position in positions
    }


def note_member_result(tx: Transaction, batch_id: str, member_id: str, result: Result) -> None:
    if result in NOTED_RESULTS:
        tx.put(_result_key(batch_id, result, member_id), True)


def forget_member_failure(tx: Transaction, batch_id: str, member_id: str) -> None:
    tx.delete(_result_key(batch_id, "failed", member_id))


def read_results(driver: Driver, batch_id: str, ids: Collection[str]) -> dict[str, str]:
    """The results of those of these members that have failed or were cancelled."""
    keys = {_result_key(batch_id, result, i): (i, result) for i in ids for result in NOTED_RESULTS}
    return dict(keys[key] for key in driver.read(keys))


def read_ids_with(driver: Driver, batch_id: str, result: str, offset: int, limit: int) -> list[str]:
    """Some of the members that have one of the `NOTED_RESULTS`."""
    return list(driver.records(_result_key(batch_id, result, ""), bool, limit, offset))


def title_of(plan: Plan) -> str:
    if isinstance(plan, NewJob):
        return plan.title
    return "Chain" if isinstance(plan, ChainPlan) else plan.name or "Batch"


def _list_key(batch_id: str, first: int) -> str:
    return f"{members_prefix(batch_id)}list:{first:012d}"


def _result_key(batch_id: str, result: str, member_id: str) -> str:
    return f"{members_prefix(batch_id)}{result}:{member_id}"
