"""Who sells, and what. Prices are whole cents and include VAT."""

from typing import NamedTuple


class Seller(NamedTuple):
    name: str
    email: str
    address: str
    vat_number: str
    iban: str


class Product(NamedTuple):
    sku: str
    name: str
    kind: str
    notes: str
    cents: int


SELLER = Seller(
    name="Slow Kettle, Ltd.",
    email="orders@slowkettle.example",
    address="12 Harbour Lane\nGalway H91 0000\nIreland",
    vat_number="IE 0000000X",
    iban="IE00 DEMO 0000 0000 0000 00",
)
VAT_PERCENT = 23

CATALOGUE = (
    Product("sencha", "Spring Sencha", "Green", "Sweet grass and sea air", 1250),
    Product("assam", "Assam Breakfast", "Black", "Malty, and made for milk", 890),
    Product("oolong", "Mountain Oolong", "Oolong", "Orchid and warm butter", 1675),
    Product("earl-grey", "Earl Grey", "Black", "Bergamot and cornflower", 995),
    Product("saffron", "Saffron Chai", "Spiced", "Cardamom, rose, saffron", 1420),
    Product("mint", "Garden Mint", "Herbal", "Three mints, no caffeine", 710),
)
