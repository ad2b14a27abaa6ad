"""The shop as the demo's web server and its worker both see it."""

import json
import os
import secrets
from pathlib import Path
from typing import Any

from flask import Flask

import sample_app

from . import timeline


def data_folder() -> Path:
    default = Path(sample_app.__file__).parents[1] / "instance" / "demo"
    return Path(os.environ.get("DEMO_DIR") or default).expanduser().resolve()


def prepare_data_folder(port: int, mail_port: int) -> None:
    (data_folder() / "inbox").mkdir(parents=True, exist_ok=True)
    (data_folder() / "ports.json").write_text(json.dumps([port, mail_port]))
    key = data_folder() / "secret-key"
    if not key.exists():
        key.touch(mode=0o600)
        key.write_text(secrets.token_hex())


def create_shop(**overrides: Any) -> Flask:
    """Names every address itself, so that nothing in the environment leads to real customers."""
    if not (data_folder() / "ports.json").exists():
        raise SystemExit(f"There is no demo in {data_folder()} yet. Run scripts/demo first.")
    port, mail_port = json.loads((data_folder() / "ports.json").read_text())
    url = f"http://127.0.0.1:{port}"
    app = sample_app.create_app(
        SECRET_KEY=(data_folder() / "secret-key").read_text(),
        SHOP_URL=url,
        DATABASE_URL=f"sqlite:///{data_folder() / 'shop.db'}",
        ACCOUNTING_URL=f"{url}/demo/accounting",
        MAIL_SERVER="127.0.0.1",
        MAIL_PORT=mail_port,
        MAIL_USE_TLS=False,
        MAIL_USE_SSL=False,
        MAIL_USERNAME="",
        OFFICE_IS_OPEN=True,
        # With the office open, another site must not reach it under a name of its own.
        TRUSTED_HOSTS=["127.0.0.1", "localhost"],
        SESSION_COOKIE_NAME=f"demo-{port}",
        **overrides,
    )
    timeline.record_attempts(app)
    return app
