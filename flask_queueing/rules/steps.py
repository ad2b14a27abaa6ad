"""What a job's checkpoints say about its durable steps."""

from ..format.log_entries import (
    Checkpoint,
    ErrorsDropped,
    LoopCursor,
    Rewound,
    StepBegan,
    StepFinished,
    StepKind,
    StepRaised,
)
from ..format.outcomes import Failed
from ..format.status import JobStatus
from ..format.stored import NewJob
from ..support.ids import digest


class StepHistory:
    """The state of each step, by its name. Checkpoints are added in the order of their commits."""

    def __init__(self) -> None:
        self.finished: dict[str, StepFinished] = {}
        self.began: dict[str, StepBegan] = {}
        self.cursors: dict[str, LoopCursor] = {}
        self.redone: dict[str, list[StepFinished]] = {}  # the earlier runs of a step
        self.errors: dict[str, list[StepRaised]] = {}  # those that the job has caught
        self.events_had: set[str] = set()
        self.rewound_for = 0.0  # the latest failure that a retry by hand has dealt with
        self.has_gathered = False
        self._last_token: str | None = None
        self.size = 0
        self.result_bytes = 0

    def add(self, checkpoint: Checkpoint) -> None:
        self._last_token = checkpoint.token
        self.size += 1
        match checkpoint:
            case StepBegan(name=name):
                self.began[name] = checkpoint
                self.has_gathered |= checkpoint.kind == "gather"
            case LoopCursor(name=name):
                self.cursors[name] = checkpoint
            case StepFinished(name=name):
                self.finished[name] = checkpoint
                self.result_bytes += len(checkpoint.result)
                if checkpoint.event_id:
                    self.events_had.add(checkpoint.event_id)
            case StepRaised(name=name):
                self.errors.setdefault(name, []).append(checkpoint)
                self.result_bytes += len(checkpoint.error)
            case ErrorsDropped(names=names):
                self.errors.update((name, []) for name in names)
            case Rewound(names=names):
                self.rewound_for = checkpoint.failure
                for name in names:
                    self.redone.setdefault(name, []).append(self.finished.pop(name))
                    self.began.pop(name, None)

    def kind_of(self, name: str) -> StepKind | None:
        """None for a step that has no checkpoint."""
        if known := self.finished.get(name) or self.began.get(name):
            return known.kind
        if name in self.errors:
            return "run"
        return "each" if name in self.cursors else None

    def has_checkpoint_by(self, token: str) -> bool:
        """Whether the latest checkpoint is from the attempt with this token."""
        return self._last_token == token

    def undos(self) -> tuple[NewJob, ...]:
        return tuple(step.undo for step in reversed(self.finished.values()) if step.undo)

    def is_undone(self, status: JobStatus) -> bool:
        """Whether a failure has queued the undos, and no retry has begun those steps anew."""
        return self.size > 0 and last_final_failure(status) not in (0, self.rewound_for)

    def to_do_again(self) -> list[str]:
        """After a failure: the steps that were undone, and a last step that was unsuccessful."""
        names = [name for name, step in self.finished.items() if step.undo]
        last = next(reversed(self.finished.values()), None)
        return [*names, last.name] if last and last.unsuccessful else names


def last_final_failure(status: JobStatus) -> float:
    """When the attempt started that last failed the job for good. Zero if there was none."""
    failures = [entry.started for entry in status.history if entry.outcome == Failed.kind]
    return failures[-1] if failures else 0


def undo_chain_id(job_id: str, failure: float) -> str:
    return digest("undo", job_id, failure)
