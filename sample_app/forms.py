"""The order form, forgiving about how people type and plain about what it cannot take."""

import hashlib
import unicodedata

from email_validator import EmailNotValidError, validate_email
from flask_wtf import FlaskForm
from wtforms import Field, HiddenField, StringField, TextAreaField
from wtforms.validators import DataRequired, Length, Regexp, ValidationError

from . import baskets
from .catalogue import CATALOGUE
from .models import Order, OrderLine

MAX_QUANTITY = 99
# Unicode counts the Hangul fillers as letters and the empty Braille cell as a symbol.
BLANK_LETTERS = "\u115f\u1160\u3164\uffa0\u2800"
printable = Regexp(r"[^\x00-\x09\x0b-\x1f\x7f-\x9f]*\Z", message="Remove the control characters.")


def tidy(text: str | None) -> str:
    """Drop blank lines and spare spaces, and join each accent with its letter."""
    composed = unicodedata.normalize("NFC", text or "")
    lines = (" ".join(line.split()) for line in composed.splitlines())
    return "\n".join(filter(None, lines))


def visible(text: str | None) -> str:
    """Also drop the invisible marks that come along when pasting from right-to-left text."""
    return tidy("".join(char for char in text or "" if unicodedata.category(char) != "Cf"))


def empty_if_invisible(text: str) -> str:
    """A joiner or a mark matters beside letters, as in Persian, and shows nothing without any."""
    kinds = {unicodedata.category(char)[0] for char in text if char not in BLANK_LETTERS}
    has_letter_number_or_sign = not kinds.isdisjoint("LNPS")
    return text if has_letter_number_or_sign else ""


def whole_number(form: FlaskForm, field: Field) -> None:
    if field.data and not field.data.isdecimal():
        raise ValidationError("Use a whole number of tins, such as 2.")
    if len(field.data) > 9 or int(field.data or 0) > MAX_QUANTITY:
        raise ValidationError(f"We can send {MAX_QUANTITY} tins at most.")


class OrderForm(FlaskForm):  # type: ignore[misc]
    nonce = HiddenField(default=baskets.nonce, validators=[DataRequired()])
    name = StringField(
        "Name",
        filters=[tidy, empty_if_invisible],
        validators=[
            DataRequired("Tell us your name."),
            Length(max=100, message="Keep the name to 100 characters."),
            Regexp(r".*\Z", message="Write the name on one line."),
            printable,
        ],
    )
    email = StringField(
        "Email", filters=[visible], validators=[DataRequired("Tell us where the invoice goes.")]
    )
    address = TextAreaField(
        "Address",
        filters=[tidy, empty_if_invisible],
        validators=[
            DataRequired("Tell us where the tea goes."),
            Length(max=500, message="Keep the address to 500 characters."),
            printable,
        ],
    )

    @classmethod
    def filled_in_like(cls, order: Order) -> "OrderForm":
        tins = {line.name: str(line.quantity) for line in order.lines}
        quantities = {product.sku: tins.get(product.name) for product in CATALOGUE}
        return cls(name=order.name, email=order.email, address=order.address, **quantities)

    def validate_email(self, field: Field) -> None:
        if field.data.count("@") > 1:
            raise ValidationError("Give one email address only.")
        try:
            # Many mail servers cannot send to a mailbox whose name is not ASCII.
            address = validate_email(field.data, check_deliverability=False, allow_smtputf8=False)
        except EmailNotValidError as error:
            raise ValidationError(str(error)) from None
        field.data = address.ascii_email

    def validate(self, extra_validators: None = None) -> bool:
        super().validate(extra_validators)
        if not any(self[product.sku].errors for product in CATALOGUE) and not self.lines():
            self.form_errors.append("Choose at least one tea.")
        return not self.errors

    def lines(self) -> list[OrderLine]:
        return [
            OrderLine(name=product.name, quantity=quantity, unit_cents=product.cents)
            for product in CATALOGUE
            if (quantity := int(self[product.sku].data or 0))
        ]

    def fingerprint(self) -> str:
        """Covers the answers too: going back and changing one makes a new order."""
        answers = [field.data for field in self if field.name != "csrf_token"]
        return hashlib.sha256(repr(answers).encode()).hexdigest()

    def to_order(self) -> Order:
        return Order(
            fingerprint=self.fingerprint(),
            name=self.name.data,
            email=self.email.data,
            address=self.address.data,
            lines=self.lines(),
        )


for product in CATALOGUE:
    setattr(OrderForm, product.sku, StringField(product.name, [whole_number], filters=[visible]))
