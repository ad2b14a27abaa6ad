"""What a child gets from its supervisor, and must not pass on to the processes that it starts."""

import fcntl
import os
import signal
import threading
from collections.abc import Iterable
from typing import NamedTuple

from .protocol import DESCRIPTORS, MARK

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class Inheritance(NamedTuple):
    """A child's ends of its channels."""

    channels: list[tuple[int, int]]  # each lane's socket and journal
    is_from_first_release: bool  # Its supervisor runs 0.1.0.


def take_inheritance() -> Inheritance | None:
    """None unless this process is a child. Call it before the app loads, which may fork."""
    if not (listed := os.environ.pop(DESCRIPTORS, None)):
        return None
    descriptors = [int(number) for number in listed.split(",")]
    for descriptor in descriptors:
        os.set_inheritable(descriptor, False)
    os.register_at_fork(after_in_child=lambda: _let_go_of(descriptors))
    if not hasattr(fcntl, "F_SETSIG"):  # The lifeline cannot send SIGKILL by itself here.
        signal.signal(signal.SIGIO, lambda *_: os.killpg(0, signal.SIGKILL))
    channels = list(zip(descriptors[1::2], descriptors[2::2], strict=True))
    return Inheritance(channels, is_from_first_release=MARK not in os.environ)


def _let_go_of(descriptors: list[int]) -> None:
    """The numbers stay taken, because objects in a forked copy still refer to them."""
    nothing = os.open(os.devnull, os.O_RDWR)
    while descriptors:
        os.dup2(nothing, descriptors.pop(), inheritable=False)
    os.close(nothing)


def leave_stopping_to_the_supervisor() -> None:
    """Ignore the signals that stop a worker, in this process alone.

    SIG_IGN would be passed on to programs. A handler is passed on only to forked copies, and they
    get the earlier one back. The signals are held during a fork, so that a copy misses none.
    """
    earlier = {number: signal.signal(number, _ignore) for number in STOP_SIGNALS}
    masks: dict[int, Iterable[int]] = {}  # of the threads that are forking

    def hold() -> None:
        masks[threading.get_ident()] = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)

    def release() -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, masks.pop(threading.get_ident(), ()))

    def restore() -> None:
        for number, handler in earlier.items():
            if signal.getsignal(number) is _ignore:
                signal.signal(number, signal.SIG_DFL if handler is None else handler)
        release()

    os.register_at_fork(before=hold, after_in_parent=release, after_in_child=restore)


def _ignore(*_: object) -> None:
    pass
