from contextlib import contextmanager, nullcontext
from dataclasses import dataclass

from .servers import MariaDB, MySQL, PostgreSQL, Redis, Server

SERVERS = {
    "postgresql": PostgreSQL,
    "mariadb": MySQL if MySQL.program else MariaDB,
    "redis": Redis,
}
STORES = ("sqlite", *SERVERS)


@dataclass(frozen=True)
class Store:
    """Where an app keeps its data and its jobs."""

    name: str
    database_url: str
    redis_url: str | None = None
    server: Server | None = None

    @property
    def connection(self):
        return "redis" if self.redis_url else "database"

    @property
    def settings(self):
        """For `app.config`."""
        redis = {"QUEUE_REDIS_URL": self.redis_url} if self.redis_url else {}
        return {
            "SQLALCHEMY_DATABASE_URI": self.database_url,
            "QUEUE_CONNECTION": self.connection,
            **redis,
        }

    @property
    def env(self):
        """For a process whose app calls `app.config.from_prefixed_env()`."""
        env = {f"FLASK_{name}": value for name, value in self.settings.items()}
        if self.redis_url:
            env["RQ_REDIS_URL"] = self.redis_url  # Or `rq` would go to the machine's own Redis.
        return env


@contextmanager
def fresh_store(name, folder, server=None):
    """An empty store on `server`. On `sqlite` and `redis` the app's database is in `folder`."""
    sqlite_url = f"sqlite:///{folder / 'app.sqlite'}"
    with server.database() if server else nullcontext(sqlite_url) as url:
        if name == "redis":
            yield Store(name, sqlite_url, url, server)
        else:
            yield Store(name, url, None, server)
