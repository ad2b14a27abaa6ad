"""When a thread of a child undoes what its jobs have set for the process."""

from .process_state import ProcessState

_TINY = 0.0001  # seconds


class Resets:
    """A reset follows each job, but it takes a quarter as long as a whole tiny one.

    So a run of tiny jobs of one class, which has never left anything behind, gets one at its end.
    """

    def __init__(self, state: ProcessState, *, is_shared: bool, on_main_thread: bool) -> None:
        self._state, self._is_shared, self._on_main_thread = state, is_shared, on_main_thread
        self._is_tidy: dict[str, bool] = {}  # for each job class that has run
        self._unchecked: str | None = None  # the class whose jobs have run since the last reset

    def begin_job(self, job_class: str) -> None:
        if job_class != self._unchecked:
            self.catch_up()
            self._unchecked = job_class
            if self._is_shared:
                self._state.begin_shared_job()

    def end_job(self, job_class: str, seconds: float) -> None:
        if seconds > _TINY or not self._is_tidy.get(job_class):
            self.catch_up()

    def catch_up(self) -> None:
        """Make the reset that `end_job` may have put off."""
        if (job_class := self._unchecked) is None:
            return
        if self._is_shared:
            was_untidy = self._state.end_shared_job(on_main_thread=self._on_main_thread)
        else:
            was_untidy = self._state.reset()
        self._is_tidy[job_class] = not was_untidy and self._is_tidy.get(job_class, True)
        self._unchecked = None
