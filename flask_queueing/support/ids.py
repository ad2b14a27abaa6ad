"""Ids for jobs and flows, and short keys for the store."""

import hashlib
import os
import threading
import time


class _Clock(threading.local):
    last = 0


_clock = _Clock()


def new_id() -> str:
    """Ids grow with time, which keeps a store's index compact and breaks ties in order."""
    _clock.last = microseconds = max(time.time_ns() // 1000, _clock.last + 1)
    return f"{microseconds:013x}{os.urandom(6).hex()[1:]}"


def time_of(some_id: str) -> float:
    """When `new_id` made this id, by the clock of the machine that made it."""
    return int(some_id[:13], 16) / 1e6


def digest(*parts: object) -> str:
    """A short key for text of any length, which keeps that text out of the store."""
    text = "\0".join(map(str, parts)).encode(errors="surrogatepass")
    return hashlib.blake2b(text, digest_size=16).hexdigest()
