"""Ids for jobs and flows, and short keys for the store."""

import hashlib
import os
import threading
import time

from .keys import UnflushedModel, key_text


class _Clock(threading.local):
    last = 0


_clock = _Clock()


def new_id() -> str:
    """Ids grow with time, which keeps a store's index compact and breaks ties in order."""
    microseconds = time.time_ns() // 1000
    if microseconds <= _clock.last:
        microseconds = _clock.last + 1
    _clock.last = microseconds
    return f"{microseconds:013x}{os.urandom(6).hex()[1:]}"


def time_of(some_id: str) -> float:
    """When `new_id` made this id, by the clock of the machine that made it."""
    return int(some_id[:13], 16) / 1e6


def digest(*parts: object) -> str:
    """A short key for values of any size, which keeps them out of the store.

    A model goes by its identity, and a new one is flushed to get that. Other parts go by their
    value, or raise `ValueError`.
    """
    try:
        texts = [key_text(part) for part in parts]
    except UnflushedModel as unflushed:
        unflushed.session.flush()
        texts = [key_text(part) for part in parts]
    # With the separator inside one of several strings, it would be unclear where each of them ends.
    strings = [position for position, part in enumerate(parts) if isinstance(part, str)]
    for position in strings[:-1]:
        if "\0" in texts[position]:
            texts[position] = repr(texts[position])
    text = "\0".join(texts).encode(errors="surrogatepass")
    return hashlib.blake2b(text, digest_size=16).hexdigest()
