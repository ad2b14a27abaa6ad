import inspect
import time

# Generous, because only a failing test waits this long.
PATIENCE = 30


def wait_for(condition, timeout=PATIENCE, *, explain=None):
    """Return the first true value of `condition()`. On a timeout, `explain()` gives the message."""
    deadline = time.monotonic() + timeout
    pause = 0.005
    while not (value := condition()):
        if time.monotonic() > deadline:
            reason = explain() if explain else inspect.getsource(condition).strip()
            raise AssertionError(f"Still waiting after {timeout} s: {reason}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.05)
    return value
