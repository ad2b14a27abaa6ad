"""Telling afterwards whether a job left a loop by an error, or by a `break`.

Python closes a generator in the same way for both. But an error's traceback shows whether it was
raised in the loop's function, no later than the line at which the generator was closed.
"""

import inspect
import sys
from dataclasses import dataclass
from traceback import walk_stack, walk_tb
from types import FrameType


@dataclass(frozen=True, slots=True)
class PlaceOfLeaving:
    """Where the job's code was when it closed a loop's generator."""

    frame: FrameType | None
    line: int | None
    earlier_error: BaseException | None  # The whole loop may be inside an `except` block.

    @classmethod
    def find(cls, earlier_error: BaseException | None) -> "PlaceOfLeaving":
        """Call this from the generator, while it handles its `GeneratorExit`."""
        here = inspect.currentframe()
        for frame, line in walk_stack(here.f_back if here else None):
            # Other generators, such as a progress bar's, may lie between ours and the job's code.
            if not frame.f_code.co_flags & inspect.CO_GENERATOR:
                return cls(frame, line, earlier_error)
        return cls(None, None, earlier_error)

    def was_left_by_current_error(self) -> bool:
        """Whether the error that the job is handling now is what took it out of the loop."""
        error = sys.exception()
        while error is not None and error is not self.earlier_error:
            for frame, line in walk_tb(error.__traceback__):
                if frame is self.frame and (self.line is None or line <= self.line):
                    return True
            error = error.__context__
        return False
