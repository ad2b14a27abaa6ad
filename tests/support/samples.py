"""Running the Python samples of one page, in one namespace."""

import contextlib
import inspect
import sys
from pathlib import Path
from types import ModuleType

PREAMBLE = Path(__file__).with_name("docs_preamble.py")
SET_UP = "queue = Queueing(app, db)"  # The preamble has run this line, and it runs only once.


def run_page(page, blocks, folder):
    """Run `(line, source)` blocks, then the jobs they queued, then the tests they defined."""
    module = sys.modules[folder.name] = ModuleType(folder.name)
    module.__file__ = str(folder / "app.py")
    names = vars(module)
    with contextlib.chdir(folder):
        exec(compile(PREAMBLE.read_text(), PREAMBLE, "exec"), names)
        app, db, queue = names["app"], names["db"], names["queue"]
        with app.app_context(), queue.fake() as fake:
            db.session.add(names["order"])
            for line, source in blocks:
                exec(compile("\n" * line + source.replace(SET_UP, ""), page, "exec"), names)
                db.session.commit()
                fake.drain()
                assert not fake.failed, f"{page}:{line}: {fake.failed[0].traceback}"
        for test in [value for name, value in names.items() if name.startswith("test_")]:
            with app.app_context(), queue.fake() as fake:
                fixtures = {"app": app, "client": app.test_client(), "fake_queue": fake}
                test(*(fixtures[name] for name in inspect.signature(test).parameters))
