"""Jobs made by hand, as another release or a damaged store would hold them."""

from msgspec import Raw

from flask_queueing.format.payload import encode
from flask_queueing.format.stored import NewJob
from flask_queueing.support.ids import new_id


def new_job(payload, title="", queue="default", timeout=60, **fields):
    """A job to push straight into a store."""
    return NewJob(new_id(), queue, title, Raw(encode(payload)), timeout, **fields)
