"""Which members a batch has. Its own record holds only their counts."""

from collections.abc import Sequence

from ..drivers.base import Driver, Transaction
from ..format.plans import ChainPlan, Plan, Result
from ..format.stored import NewJob

_PER_RECORD = 1000


def members_prefix(batch_id: str) -> str:
    return f"members:{batch_id}:"


def list_members(tx: Transaction, batch_id: str, plans: Sequence[Plan], first: int) -> None:
    """`first` is the number of members that the batch had before these."""
    for start in range(0, len(plans), _PER_RECORD):
        listed = [(plan.id, title_of(plan)) for plan in plans[start : start + _PER_RECORD]]
        tx.put(f"{members_prefix(batch_id)}list:{first + start:012d}", listed)


def note_member_result(tx: Transaction, batch_id: str, member_id: str, result: Result) -> None:
    """Most members succeed, so only the others get a record."""
    if result != "done":
        tx.put(f"{members_prefix(batch_id)}ended:{member_id}", result)


def forget_member_result(tx: Transaction, batch_id: str, member_id: str) -> None:
    tx.delete(f"{members_prefix(batch_id)}ended:{member_id}")


def read_member_list(driver: Driver, batch_id: str) -> tuple[dict[str, str], dict[str, str]]:
    """Each member's title by its id, and the results of those that have not succeeded."""
    prefix = members_prefix(batch_id)
    lists = driver.records(f"{prefix}list:", list[tuple[str, str]]).values()
    titles = {member_id: title for listed in lists for member_id, title in listed}
    return titles, driver.records(f"{prefix}ended:", str)


def title_of(plan: Plan) -> str:
    if isinstance(plan, NewJob):
        return plan.title
    return "Chain" if isinstance(plan, ChainPlan) else plan.name or "Batch"
