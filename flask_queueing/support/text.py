"""Numbers and text as people read them. A figure that has no data is shown as a dash."""

JOINERS = "\u200c\u200d"  # These are invisible, but Persian words and many emoji need them.
_NONE = "\N{EN DASH}"


def count(number: float | None) -> str:
    return _NONE if number is None else f"{number:,.0f}"


def percent(share: float | None) -> str:
    if share is None:
        return _NONE
    # Rounding must not turn a few failures into none, nor a few successes.
    if 0 < share < 0.001:
        return "<0.1%"
    return ">99.9%" if 0.999 < share < 1 else f"{round(100 * share, 1):g}%"


def duration(seconds: float | None, *, exact: bool = False) -> str:
    """Write a duration in the unit that suits it.

    It is rounded to about two digits, unless it has to be `exact`.
    """
    if seconds is None:
        return _NONE
    if 0 < seconds < 1 and exact:
        return f"{seconds * 1000:.12g} ms"
    if 0 < seconds < 1:
        return "<1 ms" if seconds < 0.001 else f"{seconds * 1000:.0f} ms"
    for unit, length, least in (("days", 86400, 2), ("h", 3600, 1), ("min", 60, 1)):
        amount = seconds / length
        if amount >= least and (amount.is_integer() or not exact):
            return f"{amount:,.0f} days" if unit == "days" else f"{_figure(amount, exact)} {unit}"
    return f"{_figure(seconds, exact)} s"


def _figure(amount: float, exact: bool) -> str:
    if not exact:
        amount = round(amount, 1 if amount < 10 else 0)
    return f"{amount:.12g}"


def plural(number: int, noun: str) -> str:
    if number == 1:
        return f"1 {noun}"
    return f"{number:,} {noun}{'es' if noun.endswith('ch') else 's'}"


def printable(value: object, limit: int | None = None) -> str:
    """One line that cannot steer a terminal: control characters are spelt out, as in `\\x1b`."""
    text = str(value) if limit is None else str(value)[: limit + 1]
    if not text.isprintable():
        text = "".join(c if c.isprintable() or c in JOINERS else ascii(c)[1:-1] for c in text)
    if limit is not None and len(text) > limit:
        return f"{text[: limit - 1]}…"
    return text
