"""Finding orders by their number, or by words from the name, email or address."""

import re
import unicodedata

from sqlalchemy import ColumnElement, and_, extract, true

from .models import Order

# People quote a number as 2027-0042, No. 2027-0042, #42, order 42 or just 42.
NUMBER = re.compile(r"(?:order|invoice|no\.?)?\s*#?(?:(?P<year>\d{4})\s?[-–/]\s?)?(?P<id>\d{1,9})")
LONGEST = 100


def matching(typed: str) -> ColumnElement[bool]:
    printable = "".join(char for char in typed if char.isprintable() or char.isspace())
    text = unicodedata.normalize("NFC", printable).strip()[:LONGEST]
    if number := NUMBER.fullmatch(text.lower()):
        same_id = Order.id == int(number["id"])
        if number["year"]:
            return same_id & (extract("year", Order.placed_at) == int(number["year"]))
        return same_id
    customer = Order.name + " " + Order.email + " " + Order.address
    words = [word.strip("<>,") for word in text.split()]
    return and_(true(), *(customer.regexp_match(in_any_case(word)) for word in words if word))


def in_any_case(word: str) -> str:
    """A pattern, because lower() knows only A to Z in SQLite and in some PostgreSQL locales."""
    spellings = ({char.lower(), char.upper(), char} for char in word)
    return "".join(f"({'|'.join(map(re.escape, sorted(each)))})" for each in spellings)
