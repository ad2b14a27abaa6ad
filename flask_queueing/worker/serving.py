"""The child process: it runs the jobs that it is sent, and nothing else."""

import gc
import os
from collections.abc import Callable

from ..attempts.interrupting import allow_interruptions
from ..attempts.pooling import prepare_for_jobs
from ..attempts.setup import Setup
from .inheritance import leave_stopping_to_the_supervisor
from .journal import Journal
from .lasting import LastingImports, LastingServices
from .loop_page import LoopPage
from .orders import Orders
from .process_state import ProcessState
from .protocol import LOOP_PAGE, STOP_PIPE
from .task_loop import TaskLoop
from .teardown import remember_plain_teardowns
from .thread_loop import ThreadLoop
from .threads import run_or_exit, start_thread


def serve(setup: Setup, channels: list[tuple[int, int]]) -> None:
    runtime, page = setup.runtime, _take_loop_page()
    is_shared = len(channels) > 1 or page is not None
    setup = setup._replace(shares_process=is_shared, is_stopping=_stop_pipe_reader())
    leave_stopping_to_the_supervisor()
    database = runtime.database
    engines = [database.engine, *database.other_engines] if database else []
    for engine in engines:
        prepare_for_jobs(engine)
    allow_interruptions(engines, runs_tasks=page is not None)
    if discovery := runtime.subscriptions.late_discovery:
        discovery.stop_watching()
    remember_plain_teardowns(runtime.app)
    orders = Orders()  # This changes the environment, so it comes before the state is noted.
    state = ProcessState()
    runtime.services = LastingServices(runtime.registered.factories, state)
    LastingImports(state).install()
    gc.freeze()  # The garbage collector need not look at the app again and again.
    journals = [Journal(*ends) for ends in channels]
    if page:
        tasks = TaskLoop(setup, state, journals[0], page)
        orders.start(tasks.attempts)
        run_or_exit("event loop", tasks.run)
    else:
        _serve_on_threads(setup, state, journals, orders)


def _serve_on_threads(
    setup: Setup, state: ProcessState, journals: list[Journal], orders: Orders
) -> None:
    first, *others = loops = [
        ThreadLoop(setup, state, journal, on_main_thread=index == 0)
        for index, journal in enumerate(journals)
    ]
    orders.start(lambda: [attempt for loop in loops for attempt in loop.attempts])
    for loop in others:
        start_thread("lane", loop.run)
    run_or_exit("lane", first.run)


def _take_loop_page() -> LoopPage | None:
    if not (descriptor := int(os.environ.pop(LOOP_PAGE, 0))):
        return None
    page = LoopPage(descriptor)
    os.close(descriptor)
    return page


def _stop_pipe_reader() -> Callable[[], bool]:
    """A function that says whether the supervisor has closed the pipe."""
    pipe = int(os.environ.pop(STOP_PIPE))
    os.set_inheritable(pipe, False)
    os.set_blocking(pipe, False)

    def is_closed() -> bool:
        try:
            return not os.read(pipe, 1)
        except BlockingIOError:
            return False

    return is_closed
