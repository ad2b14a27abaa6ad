"""The job that sends a Flask-Mail message."""

from functools import partial
from itertools import count
from typing import Any, cast

import flask_mail

from ..errors import DispatchError, checked
from ..jobs.arguments import Fields
from ..jobs.base import Job
from ..jobs.schedule import is_for_many_runs
from ..steps.api import step
from .addresses import read_address
from .message import Message
from .smtp import MailRefused, deliver, recipients_of
from .snapshot import restore, take_snapshot


class _FieldsWithMessage(Fields):
    """A job's fields, of which `message` travels as plain data."""

    def read(self, job: Any) -> dict[str, Any]:
        values = super().read(job)
        snapshot = checked(DispatchError, "The mail", take_snapshot, values["message"])
        if is_for_many_runs.get():
            snapshot.pop("message_id", None)  # Mailboxes hide a mail whose id they have seen.
        return values | {"message": snapshot}

    def build(self, cls: type, values: dict[str, Any]) -> Any:
        message = restore(values["message"])
        message.msgId = values["message"].get("message_id", "")
        return super().build(cls, values | {"message": message})


class SendMail(Job, arguments=_FieldsWithMessage):
    """Sends a Flask-Mail message. A subclass can set other options, and add arguments."""

    message: flask_mail.Message

    job_name = "flask_queueing.mail:SendMail"  # Stored jobs have it, wherever this class lives.
    tries = 8
    backoff = (10, 60, 300, 900, 3600)
    timeout = 300

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(arguments=_FieldsWithMessage, **options)

    def handle(self) -> None:
        message = cast(Message, self.message)
        if not message.msgId:  # A schedule's run has an id of its own, which its retries keep.
            message.msgId = f"<{self.job_id}@{read_address(message.sender).domain}>"
        try:
            _deliver_to_each_once(message)
        except MailRefused as refusal:
            self.fail(refusal)


def _deliver_to_each_once(message: Message) -> None:
    """A server may take a mail for some recipients only. The rest are tried until it takes none.

    Each delivery is a durable step, so no later attempt goes to those who have the mail.
    """
    waiting = recipients_of(message)
    numbers = count(1)
    while len(waiting) > 1:
        waiting = step.run(f"delivery {next(numbers)}", partial(_refused_among, waiting, message))
    if waiting:
        deliver(message, waiting)  # One recipient is all or nothing, and needs no checkpoint.


def _refused_among(recipients: list[str], message: Message) -> list[str]:
    return list(deliver(message, recipients))
