"""A job's durable steps, as people see them."""

import dataclasses
from datetime import UTC, datetime

from ..format.log_entries import StepFinished
from ..format.stored import StoredJob
from ..jobs.info import StepInfo
from ..rules.steps import StepHistory


def timeline(history: StepHistory, job: StoredJob, running: str) -> list[StepInfo]:
    """The steps in the order in which they were reached. `running` is the one that runs now."""
    status = job.read_status()
    has_stopped = job.state in ("failed", "cancelled")
    numbered: list[tuple[int, StepInfo]] = []
    for earlier_runs in history.redone.values():
        numbered += [(run.number, _finished(run, has_stopped=True)) for run in earlier_runs]
    for finished in history.finished.values():
        numbered.append((finished.number, _finished(finished, has_stopped=has_stopped)))
    for name, errors in history.errors.items():
        numbered += [(e.number, StepInfo(name, "run", "failed", _moment(e.at))) for e in errors]
    for name, began in history.began.items():
        if name not in history.finished:
            state = "sleeping" if began.kind == "sleep" else "waiting"
            until = _moment(began.until) if began.until is not None else None
            info = StepInfo(name, began.kind, state, _moment(began.at), until, began.about)
            numbered.append((began.number, info))
    for name, cursor in history.cursors.items():
        if name not in history.finished:
            state = "running" if name == running else "interrupted"
            info = StepInfo(name, "each", state, _moment(cursor.at), rows=cursor.rows)
            numbered.append((cursor.number, info))
    steps = [info for _, info in sorted(numbered, key=lambda pair: pair[0])]
    if has_stopped or job.state == "done":
        return [_left_unfinished(info) for info in steps]
    if running and running not in history.finished and running not in history.cursors:
        steps.append(StepInfo(running, "run", "running", None))
    if status.pause and status.pause.kind == "undo":
        steps.append(StepInfo("undo", "undo", "waiting", None, waiting_for="its undo jobs"))
    return steps


def _finished(step: StepFinished, *, has_stopped: bool) -> StepInfo:
    state = "finished"
    if step.unsuccessful:
        state = "timed out" if step.kind == "wait_for" else "failed"
    elif step.undo and has_stopped:
        state = "undo queued"
    rows = step.rows if step.kind == "each" else None
    seconds = step.seconds if step.kind == "run" else None
    return StepInfo(step.name, step.kind, state, _moment(step.at), seconds=seconds, rows=rows)


def _left_unfinished(info: StepInfo) -> StepInfo:
    is_open = info.state in ("sleeping", "waiting", "running")
    return dataclasses.replace(info, state="interrupted", until=None) if is_open else info


def _moment(timestamp: float) -> datetime:
    return datetime.fromtimestamp(timestamp, UTC)
