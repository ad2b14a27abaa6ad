"""Chains and batches in their stored form. Like `message`, this is storage format."""

from msgspec import Struct

from .message import Message


class ChainPlan(Struct, tag="chain", omit_defaults=True):
    id: str
    steps: "list[Step]"
    catch: "Step | None" = None


class BatchPlan(Struct, tag="batch", omit_defaults=True):
    id: str
    name: str
    members: "list[Step]"
    allow_failures: bool = False
    then: "Step | None" = None
    catch: "Step | None" = None
    finally_: "Step | None" = None


Step = Message | ChainPlan | BatchPlan


class ChainRecord(Struct, omit_defaults=True):
    """Kept at `chain:<id>` while the chain can go on. Its steps wait at `step:<id>:<position>`."""

    length: int
    parent: str
    batch: str
    catch: Step | None = None  # a callback is cleared as it fires, so that it fires once
    position: int = 0
    failed: bool = False


class BatchRecord(Struct, omit_defaults=True):
    """Kept at `batch:<id>` until it is pruned."""

    name: str
    created: float
    parent: str
    batch: str
    allow_failures: bool = False
    then: Step | None = None
    catch: Step | None = None
    finally_: Step | None = None
    total: int = 0
    done: int = 0
    failed: int = 0
    cancelled: int = 0
    stopped: bool = False  # someone cancelled the batch
    finished: float | None = None

    @property
    def pending(self) -> int:
        return self.total - self.done - self.failed - self.cancelled

    @property
    def halted(self) -> bool:
        """Whether members that have not started are to be cancelled."""
        return self.stopped or (self.failed > 0 and not self.allow_failures)
