import itertools
import os
import random
import re
import shutil
import signal
import socket
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import psycopg
import pymysql
import redis

from .processes import Process

# Debian and Homebrew keep some servers off a normal user's PATH.
OFF_PATH = (
    "usr/sbin",
    "usr/lib/postgresql/*/bin",
    "opt/homebrew/opt/postgresql*/bin",
    "usr/local/opt/postgresql*/bin",
    "home/linuxbrew/.linuxbrew/opt/postgresql*/bin",
)
# PostgreSQL and MariaDB refuse to run as root.
UNPRIVILEGED = "nobody" if os.geteuid() == 0 else None


def find_program(name):
    folders = [str(folder) for pattern in OFF_PATH for folder in sorted(Path("/").glob(pattern))]
    if found := shutil.which(name, path=os.pathsep.join([*os.get_exec_path(), *folders])):
        return Path(found)
    raise FileNotFoundError(f"{name} is not installed. Run `scripts/setup test`.")


def free_port():
    """A loopback port that stays ours, even while the server on it is down."""
    while True:
        # Below the range from which the kernel gives ports to outgoing connections.
        address = ("127.0.0.1", random.SystemRandom().randrange(15000, 32000))
        with socket.socket() as probe, socket.socket(type=socket.SOCK_DGRAM) as claim:
            try:
                claim.bind(address)
                probe.bind(address)
            except OSError:
                continue
            claim.detach()  # Holding the UDP twin until exit keeps parallel test runs off the port.
            return address[1]


class Server:
    """A real server that keeps its port and its data from `with` to the end of the block.

    `options` go last on its command line, so they win. Commits survive `kill()` either way;
    `fsync=True` also makes them wait for the disk, as in production.
    """

    ready_message = "to accept connections"
    stop_signal = signal.SIGTERM
    user = UNPRIVILEGED

    def __init__(self, *options, fsync=False):
        self.options = options
        self.fsync = fsync
        self.port = free_port()
        self.process = None
        self._numbers = itertools.count(1)

    def __enter__(self):
        # Not pytest's folder: `nobody` cannot enter it, and it is too long for a socket's path.
        self.folder = Path(tempfile.mkdtemp(prefix="server-"))
        if self.user:
            shutil.chown(self.folder, self.user)
        try:
            self._install()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        if self.process:
            self.process.close()
        shutil.rmtree(self.folder)

    def start(self):
        """Return once it accepts connections."""
        if self.process:
            self.process.close()
        self.process = self._spawn(*self._command(), *self.options)
        self.process.wait_for_output(self.ready_message)

    def stop(self):
        self.process.stop(self.stop_signal)

    def restart(self):
        self.stop()
        self.start()

    def kill(self):
        self.process.kill()

    def freeze(self):
        self.process.freeze()

    def thaw(self):
        self.process.thaw()

    def database(self):
        """A context manager that gives the URL of an empty database."""
        raise NotImplementedError

    def _command(self):
        raise NotImplementedError

    def _install(self):
        """Prepare the empty data folder."""

    def _spawn(self, *command):
        # The C locale keeps `ready_message` in English.
        return Process(command, cwd=self.folder, user=self.user, env=os.environ | {"LC_ALL": "C"})

    def _run(self, *command):
        with self._spawn(*command) as process:
            assert process.wait() == 0, str(process)


class Redis(Server):
    program = "redis-server"
    user = None
    databases = 64

    def _command(self):
        return [
            find_program(self.program),
            *("--bind", "127.0.0.1", "--port", self.port, "--databases", self.databases),
            *("--save", "", "--appendonly", "yes"),
            *("--appendfsync", "always" if self.fsync else "no"),
        ]

    @contextmanager
    def database(self):
        url = f"redis://127.0.0.1:{self.port}/{next(self._numbers) % self.databases}"
        with redis.Redis.from_url(url) as client:
            client.flushdb()
        yield url


class Sentinel(Server):
    """Watches a `Redis` under the name `jobs`. Each of `settings` is one more line of its file."""

    ready_message = "+monitor master"
    user = None

    def __init__(self, master_port, *settings, quorum=1):
        super().__init__()
        self._settings = [f"sentinel monitor jobs 127.0.0.1 {master_port} {quorum}", *settings]

    def _install(self):
        lines = ["bind 127.0.0.1", f"port {self.port}", *self._settings, ""]
        (self.folder / "sentinel.conf").write_text("\n".join(lines))

    def _command(self):
        return [find_program(Redis.program), self.folder / "sentinel.conf", "--sentinel"]


class PostgreSQL(Server):
    stop_signal = signal.SIGINT  # After SIGTERM it would wait for its clients to leave.

    def __exit__(self, *_):
        # Killed outright, it would leak a System V segment, of which macOS allows 32.
        if self.process:
            self.thaw()
            self.process.stop(signal.SIGQUIT)
        super().__exit__()

    def _install(self):
        self._run(
            find_program("initdb"),
            *("--pgdata=data", "--username=postgres", "--auth=trust", "--encoding=UTF8"),
            "--no-sync",
        )

    def _command(self):
        return [
            find_program("initdb").resolve().with_name("postgres"),
            *("-D", "data", "-h", "127.0.0.1", "-p", self.port, "-k", ""),
            "--max_connections=300",
            "--dynamic_shared_memory_type=mmap",  # Leaves nothing in /dev/shm when killed.
            f"--fsync={'on' if self.fsync else 'off'}",
        ]

    @contextmanager
    def database(self):
        name = f"test_{next(self._numbers)}"
        self._execute(f"CREATE DATABASE {name}")
        yield f"postgresql+psycopg://postgres@127.0.0.1:{self.port}/{name}"
        # Each takes 7 MB. A frozen or stopped server cannot answer, and is about to go anyway.
        if self.process.awake:
            with suppress(psycopg.errors.SyntaxError):  # FORCE came with PostgreSQL 13.
                self._execute(f"DROP DATABASE {name} WITH (FORCE)")

    def _execute(self, statement):
        address = f"postgresql://postgres@127.0.0.1:{self.port}"
        with psycopg.connect(address, autocommit=True) as connection:
            connection.execute(statement)


class PgBouncer(Server):
    """A pooler in front of a `PostgreSQL`, which prepares no statements for its clients."""

    ready_message = "process up"

    def __init__(self, postgresql, mode="transaction"):
        super().__init__()
        self.postgresql, self.mode = postgresql, mode

    def in_front_of(self, url):
        """The URL that reaches the same database through this pooler."""
        return url.replace(f":{self.postgresql.port}/", f":{self.port}/")

    @contextmanager
    def database(self):
        with self.postgresql.database() as url:
            yield self.in_front_of(url)

    def _install(self):
        settings = [
            "[databases]",
            f"* = host=127.0.0.1 port={self.postgresql.port}",
            "[pgbouncer]",
            "listen_addr = 127.0.0.1",
            f"listen_port = {self.port}",
            "unix_socket_dir =",
            "auth_type = trust",
            "auth_file = users.txt",
            f"pool_mode = {self.mode}",
        ]
        with self._spawn(find_program("pgbouncer"), "--version") as process:
            process.wait()
            version = re.search(r"(\d+)\.(\d+)", process.output).groups()
        if tuple(map(int, version)) >= (1, 21):
            settings.append("max_prepared_statements = 0")
        (self.folder / "pgbouncer.ini").write_text("\n".join([*settings, ""]))
        (self.folder / "users.txt").write_text('"postgres" ""\n')

    def _command(self):
        return [find_program("pgbouncer"), "pgbouncer.ini"]


class MariaDB(Server):
    ready_message = "ready for connections"
    program = None

    def _install(self):
        self._run(
            find_program("mariadb-install-db"),
            *self._storage(),
            *("--auth-root-authentication-method=normal", "--skip-test-db"),
        )

    def _command(self):
        return [
            self.program or find_program("mariadbd"),
            *self._storage(),
            *("--bind-address=127.0.0.1", f"--port={self.port}", "--socket=socket"),
            *("--character-set-server=utf8mb4", "--max-connections=500"),
            f"--innodb-flush-log-at-trx-commit={1 if self.fsync else 2}",
        ]

    def _storage(self):
        return [
            "--no-defaults",
            f"--datadir={self.folder / 'data'}",
            f"--tmpdir={self.folder}",  # At start it deletes the temporary tables it finds there.
            "--innodb-log-file-size=16M",
            "--skip-name-resolve",
        ]

    @contextmanager
    def database(self):
        name = f"test_{next(self._numbers)}"
        with pymysql.connect(host="127.0.0.1", port=self.port, user="root") as connection:
            connection.cursor().execute(f"CREATE DATABASE {name}")
        # Never dropped: DROP would wait for any transaction that a test left open.
        yield f"mysql+pymysql://root@127.0.0.1:{self.port}/{name}"


class MySQL(MariaDB):
    """MySQL itself. `TEST_MYSQLD` is the path of its `mysqld`; see `scripts/test-matrix`."""

    program = os.environ.get("TEST_MYSQLD")

    def _install(self):
        self._run(self.program, *self._storage(), "--initialize-insecure")
        # Its own root may only come through the socket.
        (self.folder / "init.sql").write_text(
            "CREATE USER IF NOT EXISTS root@'127.0.0.1';\n"
            "GRANT ALL ON *.* TO root@'127.0.0.1' WITH GRANT OPTION;\n"
        )

    def _command(self):
        return [
            *super()._command(),
            *("--mysqlx=off", "--skip-log-bin", f"--init-file={self.folder / 'init.sql'}"),
        ]
