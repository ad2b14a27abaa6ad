"""Failed jobs, grouped by their class and the type of their error."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

from ..admin.admin import Admin
from ..jobs.info import JobInfo
from ..monitoring.class_names import defined_classes, long_name, shared_names
from ..monitoring.series import TOTAL, Slice
from ..rules.settling import FAILURE

_MOST_SORTED = 2000


@dataclass(frozen=True)
class Group:
    """The failed jobs of one class that have one type of error."""

    key: str  # "<name>|<error>", as the store has labelled them
    size: int
    latest: JobInfo
    job_class: str  # its full name
    shares_key: bool = False  # Another class has the same short name.
    may_have_more: bool = False

    @property
    def name(self) -> str:
        return long_name(self.job_class) if self.shares_key else self.key.rpartition("|")[0]

    @property
    def error(self) -> str:
        return self.key.rpartition("|")[2]


class Groups:
    """Reads the groups of one store.

    A label has only a class's short name. Where `crm.Sync` and `billing.Sync` could share one,
    the jobs under it are read and sorted by their class.
    """

    def __init__(self, admin: Admin) -> None:
        self._admin = admin
        labels = admin.failure_groups()
        self.sizes = {label.removeprefix(FAILURE): size for label, size in labels.items()}

    def under(self, key: str) -> list[Group]:
        size, is_shared = self.sizes.get(key, 0), key.rpartition("|")[0] in self._shared_names
        driver = self._admin.driver
        ids, _ = driver.browse("failed", 0, _MOST_SORTED if is_shared else 1, label=FAILURE + key)
        found = driver.jobs(ids) if ids else {}
        by_class = defaultdict(list)
        for job in (found[job_id] for job_id in ids if job_id in found):
            by_class[job.read_payload().job].append(job)
        is_partial = is_shared and size > _MOST_SORTED
        is_split = len(by_class) > 1 or is_partial
        groups = []
        for job_class, jobs in sorted(by_class.items()):
            latest, count = JobInfo(self._admin, jobs[0]), len(jobs) if is_split else size
            groups.append(Group(key, count, latest, job_class, is_split, is_partial))
        return groups

    def find(self, key: str, job_class: str) -> Group | None:
        """None if it is empty, or if there are several and no class picks one."""
        found = [group for group in self.under(key) if job_class in ("", group.job_class)]
        return found[0] if len(found) == 1 else None

    @cached_property
    def _shared_names(self) -> set[str]:
        """The metrics also know the classes that only the workers import."""
        ran = self._admin.driver.get(TOTAL, Slice) or {}
        return shared_names(defined_classes() | {key.partition(" ")[2] for key in ran})
