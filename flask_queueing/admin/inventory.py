"""What an app's code asks of its workers."""

from ..app.discovery import belongs_to
from ..app.runtime import Runtime
from ..jobs.base import Job
from ..jobs.spec import Spec, spec_of, specs
from ..support.naming import package_of


def job_specs(runtime: Runtime) -> list[Spec]:
    """The app's jobs and queued listeners. Our own housekeeping jobs count once scheduled."""
    scheduled = [schedule.job for schedule in runtime.registered.schedules.values()]
    found = [spec_of(type(job)) for job in scheduled if isinstance(job, Job)]
    for spec in specs.values():
        module = spec.cls.__module__
        is_ours = package_of(module) == package_of(__name__)
        if belongs_to(runtime.packages, module) and not is_ours:
            found.append(spec)
    return found


def connections_in_use(runtime: Runtime) -> list[str]:
    return runtime.connections.in_use({spec.options.connection for spec in job_specs(runtime)})
