from rq import Queue
from rq.serializers import JSONSerializer

from flask_queueing.cli.doctor import examine


def commands_during(site, work):
    """How many commands Redis runs for `work`, those inside scripts included."""

    def total():
        return site.redis.info("stats")["total_commands_processed"]

    before = total()
    work()
    return total() - before - 1


def rq_queue(site, name="default"):
    return Queue(name, connection=site.redis, serializer=JSONSerializer)


def findings(site):
    return {finding.check: finding for finding in examine(site.runtime)}


def url_for_user(site, *rights):
    no_rights = ("reset", "resetchannels")  # On Redis 6.2, `reset` allows every channel.
    site.redis.execute_command("ACL", "SETUSER", "app", *no_rights, "on", ">secret", *rights)
    return site.url.replace("//", "//app:secret@")
