"""Small files beside a SQLite database, for what must not depend on its write lock.

Any job or request can hold that lock for as long as it likes. And each commit of ours would fail
the next write of app code that is in the middle of a read. All processes that use a SQLite file
share a machine, so they can leave each other files instead.
"""

import os
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from ...errors import StoreUnavailable

_DRAFT = ".new"
_DRAFT_IS_ABANDONED_AFTER = 10  # seconds
_TRIES = 20  # Another process may remove a new folder, because it is still empty.


class Sidecar:
    """The file that is called `name` here is `<database>-<name>`. It may be in a folder.

    A file is always replaced whole. Like SQLite's own files, it gets the database's owner, group
    and permissions, so that whoever can use the database can use it too.
    """

    def __init__(self, database: str) -> None:
        self._database = Path(database)

    def read(self, name: str) -> bytes | None:
        with self._explaining(), suppress(FileNotFoundError):
            return self._path(name).read_bytes()
        return None

    def changed_at(self, name: str) -> float | None:
        with self._explaining(), suppress(FileNotFoundError):
            return self._path(name).stat().st_mtime
        return None

    def last_touched_at(self, name: str) -> float | None:
        """A draft counts too. It is looked for first, because it turns into the file."""
        return self.changed_at(name + _DRAFT) or self.changed_at(name)

    def names(self, prefix: str) -> list[str]:
        """The names that start with `prefix`, in order. A draft counts under its file's name."""
        folder, start = os.path.split(f"{self._database}-{prefix}")
        with self._explaining(), suppress(FileNotFoundError):
            found = [each for each in os.listdir(folder) if each.startswith(start)]  # noqa: PTH208
            return sorted({prefix + each[len(start) :].removesuffix(_DRAFT) for each in found})
        return []

    def write(self, name: str, data: bytes) -> None:
        """Only one process may write under this name."""
        draft = self._path(name + _DRAFT)
        with self._explaining():
            draft.unlink(missing_ok=True)
            self._create(draft, data)
            draft.replace(self._path(name))

    def swap(self, name: str, expected: bytes | None, data: bytes) -> bool:
        """Write a file, unless another process has changed it or is doing so."""
        draft = self._path(name + _DRAFT)
        with self._explaining():
            began = self.changed_at(name + _DRAFT)
            if began and abs(time.time() - began) > _DRAFT_IS_ABANDONED_AFTER:
                draft.unlink(missing_ok=True)
            try:
                self._create(draft, data)
            except FileExistsError:
                return False
            if self.read(name) != expected:
                draft.unlink()
                return False
            draft.replace(self._path(name))
            return True

    def remove(self, name: str) -> None:
        """A folder goes with its last file."""
        path = self._path(name)
        with self._explaining():
            path.unlink(missing_ok=True)
            self._path(name + _DRAFT).unlink(missing_ok=True)
        if path.parent != self._database.parent:
            with suppress(OSError):  # It holds other files.
                path.parent.rmdir()

    def _path(self, name: str) -> Path:
        return Path(f"{self._database}-{name}")

    def _create(self, path: Path, data: bytes) -> None:
        """This raises `FileExistsError` if the path is taken."""
        mode = stat.S_IMODE(self._database.stat().st_mode) & 0o666
        with self._open_new(path, mode) as file:
            self._give_access(file.fileno(), mode)
            file.write(data)

    def _open_new(self, path: Path, mode: int) -> BinaryIO:
        for _ in range(_TRIES):
            with suppress(FileNotFoundError):
                return path.open("xb")
            with suppress(FileExistsError, FileNotFoundError):
                self._create_folder(path.parent, mode)
        return path.open("xb")

    def _create_folder(self, folder: Path, file_mode: int) -> None:
        folder.mkdir()
        if os.name == "posix":
            descriptor = os.open(folder, os.O_RDONLY | os.O_NOFOLLOW)
            may_enter = (file_mode & 0o444) >> 2  # whoever may read
            try:
                self._give_access(descriptor, file_mode | may_enter)
            finally:
                os.close(descriptor)

    def _give_access(self, descriptor: int, mode: int) -> None:
        if os.name != "posix":
            return
        database = self._database.stat()
        with suppress(OSError):  # Only root can give a file away, or to a group that it is not in.
            os.fchown(descriptor, database.st_uid if os.geteuid() == 0 else -1, database.st_gid)
        with suppress(OSError):  # Some file systems have no permissions.
            os.fchmod(descriptor, mode)

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StoreUnavailable(
                f"The queue cannot use its files beside {self._database} ({error}). "
                "Check that the disk has room, and that this user may write to that folder."
            ) from error
