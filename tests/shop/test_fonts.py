"""Names in any script, with no font but those that scripts/setup installs."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.shop.smtp import pages_of

ROOT = Path(__file__).parents[2]
NAME = "山田 太郎 𠮷"
ADDRESS = "서울특별시 강남구\n北京市 臺灣 ひらがな\nสมชาย राम שלום سارا Иван Nguyễn ﷼ 🍵"
RENDER = """
import logging, sys
from sample_app import create_app
from sample_app.invoice import InvoicePdf
from sample_app.models import Order, utcnow

logging.basicConfig(level="WARNING")
name, address = sys.argv[1:]
order = Order(id=1, name=name, address=address, email="", placed_at=utcnow(), vat_percent=23)
with create_app(SECRET_KEY="for tests only", DATABASE_URL="sqlite://").app_context():
    sys.stdout.buffer.write(InvoicePdf().render(order))
"""


def font_packages(file):
    return sorted(set(re.findall(r"fonts-[\w-]+", (ROOT / file).read_text())))


def test_the_image_has_the_same_fonts():
    assert font_packages("Dockerfile") == font_packages("scripts/setup")


@pytest.mark.skipif(not shutil.which("dpkg"), reason="It asks dpkg for each package's files.")
def test_no_letter_becomes_a_box(tmp_path):
    files = subprocess.check_output(["dpkg", "-L", *font_packages("scripts/setup")], text=True)
    (fonts := tmp_path / "fonts").mkdir()
    for file in map(Path, re.findall(r"^/.+\.[ot]t[fc]$", files, re.MULTILINE)):
        (fonts / file.name).symlink_to(file)
    config = tmp_path / "fonts.conf"
    config.write_text(f"<fontconfig><dir>{fonts}</dir><cachedir>{tmp_path}</cachedir></fontconfig>")

    done = subprocess.run(
        [sys.executable, "-c", RENDER, NAME, f"{ADDRESS} \U0010fffd"],
        env=os.environ | {"FONTCONFIG_FILE": str(config)},
        cwd=ROOT,
        capture_output=True,
        check=True,
    )

    # No font has the last character, which shows that a box would be noticed.
    assert re.findall(r"\.notdef.*\((U\+\w+)\)", done.stderr.decode()) == ["U+10FFFD"]
    text = "".join(pages_of(done.stdout)[0].split())
    assert "山田太郎" in text and "서울특별시" in text
