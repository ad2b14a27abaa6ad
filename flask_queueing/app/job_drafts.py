"""The draft of a single job: its arguments and options, checked and packed."""

from collections.abc import Callable
from datetime import datetime
from functools import partial
from typing import Any, NamedTuple, cast

import msgspec
from msgspec import Raw

from ..errors import DispatchError, checked
from ..format.packing import Packer, in_fixed_order, need_no_packing
from ..format.payload import FORMAT, Extras, Payload, encode, encode_payload
from ..format.shapes import NO_TYPES
from ..format.stored import NewJob
from ..jobs.base import Queueable
from ..jobs.names import refuse_displaced
from ..jobs.options import QueueName, queue_name
from ..jobs.overrides import READ_BY_WORKERS
from ..support.ids import digest, new_id, time_of
from ..support.keys import UnflushedModel, key_text
from ..support.units import Duration, seconds_from_now
from .carriers import capture_values
from .recipes import Recipe, recipe_of
from .runtime import Runtime

_LONGEST_TITLE = 255
_LONGEST_FAIR_KEY = 64


class Inherited(NamedTuple):
    """What a job takes over from the running job that gathers it, or adds it to a batch."""

    priority: int = 0
    fair_key: str = ""
    is_gathered: bool = False
    seals_result: bool = False

    @classmethod
    def of(cls, payload: Payload, *, is_gathered: bool = False) -> "Inherited":
        extras = payload.extras or Extras()
        return cls(extras.priority, extras.fair_key, is_gathered, is_gathered and payload.encrypted)


NOTHING_INHERITED = Inherited()


class JobDraft:
    """One job, with its arguments as they were at dispatch."""

    __slots__ = (
        "_args", "_context", "_delay", "_has_later_tags", "_inherited", "_job", "_key", "_packer",
        "_queue", "_runtime", "id", "recipe",
    )  # fmt: skip

    def __init__(
        self,
        runtime: Runtime,
        job: Queueable,
        queue: QueueName | None = None,
        delay: Duration | datetime | None = None,
        inherited: Inherited = NOTHING_INHERITED,
        recipe: Recipe | None = None,
    ) -> None:
        self.recipe = recipe = recipe or recipe_of(job)
        spec, options = recipe.spec, recipe.options
        self.id, self._runtime, self._job, self._inherited = new_id(), runtime, job, inherited
        self._queue, self._delay = options.queue, 0.0
        if spec.option_methods:
            queue, delay = self._ask_for("queue", queue), self._ask_for("delay", delay)
        if queue is not None:
            self._queue = checked(DispatchError, "The queue", queue_name, queue)
        if (delay := options.delay if delay is None else delay) is not None:
            self._delay = checked(DispatchError, "The delay", seconds_from_now, delay)
        if options.debounce:
            self._delay = max(self._delay, options.debounce)
        may_be_gone = options.delete_when_missing_models
        self._packer = Packer(spec.arguments.types, runtime.models, allow_deleted=may_be_gone)
        self._args = self._packer.pack_fields(spec.label, spec.arguments.read(job))
        if self._packer.models:
            self._packer.check_deleted(spec.label)
        self._key: str | None = None  # what `unique_id()` has returned, as text
        self._context, self._has_later_tags = b"", self._packer.has_later_tags
        carriers = runtime.registered.carriers
        if carriers and (values := capture_values(carriers)):
            packer = Packer(NO_TYPES, runtime.models, allow_deleted=True)
            self._context = packer.encode("context", values)
            self._has_later_tags |= packer.has_later_tags

    def _ask_for(self, option: str, given: Any) -> Any:
        """What a method `queue` or `delay` says, unless the dispatch has decided already."""
        job, spec = self._job, self.recipe.spec
        if (
            given is not None
            or option in self.recipe.overrides
            or option not in spec.option_methods
        ):
            return given
        return getattr(job, option)(*spec.leading_arguments(job))

    @property
    def ready(self) -> bool:
        """Whether all of its models have their keys, also those that `unique_id()` returns."""
        if self._packer.models and self._packer.awaits_keys:
            return False
        if self.recipe.spec.has_unique_id and self._key is None:
            try:
                self._key = self._read_unique_id(key_text)
            except UnflushedModel:
                return False
        return True

    def check_deleted(self) -> bool:
        """Refuse a model that has been deleted since the dispatch, unless the job allows that.

        True means that it does, and that what `build` gave earlier is out of date.
        """
        return bool(self._packer.models) and self._packer.check_deleted(self.recipe.spec.label)

    def build(self) -> NewJob:
        runtime, recipe, packer = self._runtime, self.recipe, self._packer
        spec = recipe.spec
        title = self._title_with(packer.finish(spec.label)) if packer.models else spec.label
        args = encode(self._args)
        if (size := len(args) + len(self._context)) > runtime.settings.max_payload:
            raise DispatchError(
                f"{spec.label} has {size:,} bytes of arguments, and the limit is "
                f"{runtime.settings.max_payload:,}. Pass a key, or raise QUEUE_MAX_PAYLOAD."
            )
        payload = Payload(FORMAT, spec.name, Raw(args), packer.typed)
        if self._context:
            payload.context = Raw(self._context)
        if not recipe.is_plain or self._inherited is not NOTHING_INHERITED:
            self._add_options(payload)
        if self._has_later_tags and payload.extras is None:
            payload.extras = Extras()  # This makes it format 2, which 0.1.0 leaves alone.
        data = encode_payload(payload)
        return NewJob(self.id, self._queue, title, data, recipe.timeout, self._delay)

    def _title_with(self, models: list[str]) -> str:
        label = self.recipe.spec.label
        if self.recipe.options.encrypted:
            return label
        return " ".join([label, *models])[:_LONGEST_TITLE].replace("\0", "")

    def _add_options(self, payload: Payload) -> None:
        spec, options = self.recipe.spec, self.recipe.options
        if options.encrypted:
            seal, payload.encrypted = self._runtime.cipher.seal, True
            payload.args = Raw(seal(bytes(payload.args)))
            if self._context:
                payload.context = Raw(seal(self._context))
        if self.recipe.may_have_extras or self._inherited is not NOTHING_INHERITED:
            payload.extras = self._extras()
        if self.recipe.is_unique:
            payload.unique = f"{'debounce' if options.debounce else 'unique'}:{self._unique_key()}"
            payload.unique_for, payload.debounce = options.unique_for, bool(options.debounce)
        if (limit := options.retry_until) is not None:
            if callable(limit):
                limit = self._job.retry_until(*spec.leading_arguments(self._job))
            payload.retry_for = checked(DispatchError, "The retry_until", seconds_from_now, limit)
            if isinstance(limit, datetime):
                payload.retry_until = limit.timestamp()

    def _extras(self) -> Extras | None:
        """None for a job that uses nothing which format 1 lacks."""
        options, inherited = self.recipe.options, self._inherited
        extras = Extras(
            seals_result=inherited.seals_result,
            priority=inherited.priority if options.priority is None else options.priority,
            fair_key=self._fair_key() or inherited.fair_key,
            options={k: v for k, v in self.recipe.overrides.items() if k in READ_BY_WORKERS},
        )
        if isinstance(expires := options.expires, datetime):
            extras.expires = expires.timestamp()
        elif expires is not None:
            extras.expires = time_of(self.id) + expires
        # A worker of 0.1.0 must leave a gathered job alone, as it could not report its ending.
        return extras if inherited.is_gathered or extras != Extras() else None

    def _fair_key(self) -> str:
        """It is stored as text, for the dashboard to show, unless it is long or secret."""
        key = self.recipe.overrides.get("fair_key")
        if key is None and self.recipe.spec.has_fair_key:
            key = cast(Any, self._job).fair_key(*self.recipe.spec.leading_arguments(self._job))
        if key is None or key == "":
            return ""
        short = checked(DispatchError, f"{self.recipe.spec.label}.fair_key()", digest, key)
        text = key_text(key)
        is_showable = len(text) <= _LONGEST_FAIR_KEY and text.isprintable() and text == text.strip()
        return text if is_showable and not self.recipe.options.encrypted else short

    def _unique_key(self) -> str:
        name = self.recipe.spec.name
        if not self.recipe.spec.has_unique_id:
            args = in_fixed_order(self._args) if self._packer.typed else self._args
            return digest(name, msgspec.json.encode(args, order="sorted"))
        if self._key is not None:
            return digest(name, self._key)
        return self._read_unique_id(partial(digest, name))

    def _read_unique_id(self, convert: Callable[[object], str]) -> str:
        job, spec = self._job, self.recipe.spec
        if (key := job.unique_id(*spec.leading_arguments(job))) is None:
            raise DispatchError(f"{spec.label}.unique_id() returned None. Return a key.")
        return checked(DispatchError, f"{spec.label}.unique_id()", convert, key)


class PlainDraft:
    """A job that has only plain values and uses no feature, so its stored form is known at once."""

    __slots__ = ("_job", "id", "recipe")
    ready = True

    def __init__(self, recipe: Recipe, args: bytes) -> None:
        self.id, self.recipe, spec = new_id(), recipe, recipe.spec
        payload = Raw(encode(Payload(FORMAT, spec.name, Raw(args))))
        self._job = NewJob(self.id, recipe.options.queue, spec.label, payload, recipe.timeout)

    def check_deleted(self) -> bool:
        return False

    def build(self) -> NewJob:
        return self._job


def draft_job(
    runtime: Runtime,
    job: Queueable,
    queue: QueueName | None,
    delay: Duration | datetime | None,
    inherited: Inherited = NOTHING_INHERITED,
) -> JobDraft | PlainDraft:
    refuse_displaced(type(job))
    is_as_defined = queue is None and delay is None and inherited is NOTHING_INHERITED
    recipe = recipe_of(job)
    if is_as_defined and recipe.is_plain and not runtime.registered.carriers:
        values = recipe.spec.arguments.read(job)
        if need_no_packing(values.values()):
            args = encode(values)
            if len(args) <= runtime.settings.max_payload:  # Otherwise a `JobDraft` will say so.
                return PlainDraft(recipe, args)
    return JobDraft(runtime, job, queue, delay, inherited, recipe)
