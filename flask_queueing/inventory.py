"""What an app's code asks of its workers."""

from .discovery import belongs_to
from .jobs import Job, Spec, specs
from .naming import package_of
from .runtime import Runtime


def job_specs(runtime: Runtime) -> list[Spec]:
    """The app's jobs and queued listeners. Our own housekeeping jobs count once scheduled."""
    scheduled = [s.job for s in runtime.registered.schedules.values()]
    return [job._spec for job in scheduled if isinstance(job, Job)] + [
        spec
        for spec in specs.values()
        if belongs_to(runtime.packages, module := spec.cls.__module__)
        and package_of(module) != __package__
    ]


def connections_in_use(runtime: Runtime) -> list[str]:
    """The default connection, then any other store that a job class names."""
    named = {spec.options.connection for spec in job_specs(runtime)}
    stores = ["database", "redis"] if runtime.settings.redis_url else ["database"]
    return list(dict.fromkeys([runtime.settings.connection, *(s for s in stores if s in named)]))
