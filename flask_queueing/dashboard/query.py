"""What someone has typed into a search box, and whether a job fits it."""

import re
import unicodedata
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Self

_PUNCTUATION = "#,.:;'\"()[]{}"
_SHORTEST_ID = 6  # Ids begin with the time, so a shorter start would fit every job.
_END_OF_VALUE = r"(?!\w|\.\d)"


@dataclass(frozen=True)
class Query:
    """Which jobs to list. Every word of `text` has to fit."""

    text: str = ""
    queue: str | None = None
    label: str | None = None
    job_class: str = ""  # a full name

    @classmethod
    def parse(cls, typed: str, queues: Collection[str]) -> Self:
        """A queue's name, with nothing beside it, picks that queue."""
        text = _fold(typed).strip()
        if queue := next((name for name in queues if _fold(name) == text), None):
            return cls(queue=queue)
        text = re.sub(r"\bno\.\s*(?=\d)", "", text)  # as in "No. 42"
        text = re.sub(r"(?<=\w)#(?=\d+(?!\S))", " ", text)  # as in "order#42"
        return cls(re.sub(r"(?<=\w)\s*([:=])\s*", r"\1", text))

    @property
    def reads_jobs(self) -> bool:
        """Whether the store's indexes cannot answer it alone."""
        return bool(self.text or self.job_class)

    def fits(self, some_id: str, *about: str) -> bool:
        """`about` is all that is known of the job or the batch, as text."""
        text = _fold("\n".join(about))
        return all(
            pattern.search(text) or (len(word) >= _SHORTEST_ID and some_id.startswith(word))
            for word, pattern in self._patterns.items()
        )

    @cached_property
    def _patterns(self) -> dict[str, re.Pattern[str]]:
        words = (word.strip(_PUNCTUATION) or word for word in self.text.split())
        return {word: re.compile(_pattern_of(word)) for word in words}


def _pattern_of(word: str) -> str:
    # A number counts only as a whole: 42 does not find 420.
    if word.isdecimal():
        return rf"(?<!\w)(?<!\d\.)0*{word.lstrip('0') or '0'}{_END_OF_VALUE}"
    # `Order:42` and `order_id=42` find a model or an argument with exactly that value.
    if pair := re.fullmatch(r"(\w+?)(?:_id)?[:=]\W*(\w.*)", word):
        name, value = pair.groups()
        return rf"\b{name}(?:_id)?\W+{re.escape(value)}{_END_OF_VALUE}"
    # Apps often print a key as a reference, such as 2027-0042 or INV-0042 for `Order:42`.
    if reference := re.fullmatch(r"\w+-(\d{3,})", word):
        key = reference[1].lstrip("0")
        return rf"{re.escape(word)}|(?:[^\W\d]:|_id\W+){key or '0'}{_END_OF_VALUE}"
    return re.escape(word)


def _fold(text: str) -> str:
    """One spelling for every case, every width and every script's digits."""
    if text.isascii():
        return text.lower()
    text = unicodedata.normalize("NFKC", text).casefold()
    return re.sub(r"\d", lambda digit: str(int(digit[0])), text)
