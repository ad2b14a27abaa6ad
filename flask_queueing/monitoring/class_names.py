"""What figures call a job class: `Sync`, or `crm.Sync` where there is also a `billing.Sync`."""

from collections import Counter
from collections.abc import Iterable

from ..jobs.spec import specs
from ..support.naming import short_name


def defined_classes() -> set[str]:
    """The full names of the job classes that this process has imported."""
    return {spec.name for spec in specs.values()}


def shared_names(classes: Iterable[str]) -> set[str]:
    """The short names that several of these classes have."""
    return {name for name, count in Counter(map(short_name, set(classes))).items() if count > 1}


def long_name(job_class: str) -> str:
    return job_class.replace(":", ".")


def name_of(job_class: str, shared: set[str]) -> str:
    name = short_name(job_class)
    return long_name(job_class) if name in shared else name


def is_called(job_class: str, name: str) -> bool:
    return name in (short_name(job_class), long_name(job_class))
