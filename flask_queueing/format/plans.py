"""Chains and batches in their stored form: as plans before they start, and as records after."""

from typing import Literal

from msgspec import Struct

from .payload import FailedJob
from .stored import NewJob

BATCH, CHAIN, CANCELLED_CHAIN = "batch:", "chain:", "cancelled-chain:"

Result = Literal["done", "failed", "cancelled"]


class ChainPlan(Struct, tag="chain", omit_defaults=True):
    """A chain that has not started."""

    id: str
    steps: "list[Plan]"
    catch: "Plan | None" = None


class BatchPlan(Struct, tag="batch", omit_defaults=True):
    """A batch that has not started."""

    id: str
    name: str
    members: "list[Plan]"
    allow_failures: bool = False
    then: "Plan | None" = None
    catch: "Plan | None" = None
    finally_: "Plan | None" = None


Plan = NewJob | ChainPlan | BatchPlan


class ChainRecord(Struct, omit_defaults=True):
    """Kept at `chain:<id>` while the chain can go on. Its steps wait at `step:<id>:<position>`."""

    length: int
    parent: str
    batch: str
    catch: Plan | None = None  # A callback is cleared as it fires, so that it fires once.
    position: int = 0
    failed: bool = False
    current: str = ""  # the id of the step that is under way, or has failed
    is_awaited: bool = False  # It holds the undos of a job that has been retried by hand.


class BatchRecord(Struct, omit_defaults=True):
    """Kept at `batch:<id>` until it is pruned."""

    name: str
    created: float
    parent: str
    batch: str
    allow_failures: bool = False
    then: Plan | None = None
    catch: Plan | None = None
    finally_: Plan | None = None
    total: int = 0
    done: int = 0
    failed: int = 0
    cancelled: int = 0
    stopped: bool = False  # Someone cancelled the batch.
    finished: float | None = None
    first_failure: FailedJob | None = None

    @property
    def pending(self) -> int:
        return self.total - self.done - self.failed - self.cancelled

    @property
    def halted(self) -> bool:
        """Whether members that have not started are to be cancelled."""
        return self.stopped or (self.failed > 0 and not self.allow_failures)

    @property
    def result(self) -> Result:
        """How the batch has ended, once it has."""
        if self.stopped:
            return "cancelled"
        if self.failed:
            return "failed"
        return "cancelled" if self.cancelled else "done"

    @property
    def result_for_parent(self) -> Result:
        """The flow around a batch goes on past the failures that the batch allows."""
        return "done" if self.allow_failures and not self.stopped else self.result

    @property
    def state(self) -> str:
        return "running" if self.finished is None and not self.stopped else self.result
