"""What runs in the dispatching process, which has loaded the module of one queue."""

import os
import random
import time
from importlib import import_module

queue = None


def load(module, env):
    global queue
    os.environ.update(env)
    queue = import_module(module)
    if hasattr(queue, "install"):
        queue.install()


def call(function, *args, **options):
    return getattr(queue, function)(*args, **options)


def call_in(module, function):
    return getattr(import_module(module), function)()


def has(function):
    return hasattr(queue, function)


def per_second(function, numbers, *args):
    """How fast the module's `function` dispatches."""
    start = time.perf_counter()
    call(function, numbers, *args)
    return len(numbers) / (time.perf_counter() - start)


def singly_per_second(numbers):
    dispatch = queue.dispatch
    start = time.perf_counter()
    for number in numbers:
        dispatch(number)
    return len(numbers) / (time.perf_counter() - start)


def trickle(numbers, gap, function="dispatch"):
    """Dispatch at uneven moments, out of step with any polling. Returns when each one began."""
    gaps = random.Random(0)
    sent = {}
    for number in numbers:
        time.sleep(gap * gaps.uniform(0.5, 1.5))
        sent[number] = time.monotonic()
        call(function, number)
    return sent
