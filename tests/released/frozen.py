"""Loading a frozen store, as if it had been written a few hours ago.

A store is full of moments: when a job is due, when a lock or a slice of metrics expires. Left as
they are, they would give another result each year. So all of them move by one amount, which makes
the store between three and six hours old. Nothing else changes.
"""

import json
import re
import shlex
import time
from pathlib import Path

import redis
import sqlalchemy as sa

HERE = Path(__file__).parent
FORMATS = sorted(folder.name for folder in HERE.glob("format_*"))

# The widest slice of metrics. Moved by a multiple of it, every slice still starts where one should.
STEP = 3 * 3600
# Any number of ten digits is seconds since 1970. In the keys of metrics, a zero comes before it.
MOMENT = re.compile(r"(?:(?<![\w.])|(?<=:0))[1-9]\d{9}(?!\w)")


class Frozen:
    """One folder that the freezer wrote, as in `Frozen("format_1", "redis")`."""

    def __init__(self, format_name, name):
        self._folder = HERE / format_name / name
        facts = json.loads((self._folder / "facts.json").read_text())
        self.commit, self.ids = facts["commit"], facts["ids"]
        self._shift = int((time.time() - facts["frozen_at"]) // STEP - 1) * STEP

    def load(self, store):
        self.load_tables(store)
        _execute(store.database_url, self._read("rows.sql"))
        if store.redis_url:
            with redis.Redis.from_url(store.redis_url) as client:
                for line in self._read("keys.redis").splitlines():
                    client.execute_command(*shlex.split(line))

    def load_tables(self, store):
        _execute(store.database_url, self._read("tables.sql"))

    def _read(self, name):
        text = (self._folder / name).read_text(encoding="utf-8")
        return MOMENT.sub(lambda moment: str(int(moment[0]) + self._shift), text)


def _execute(url, script):
    with sa.create_engine(url, poolclass=sa.NullPool).begin() as connection:
        for statement in script.split(";\n")[:-1]:
            connection.exec_driver_sql(statement, execution_options={"no_parameters": True})
