"""Encrypted payloads: Fernet, under keys derived from the app's secret keys."""

from base64 import urlsafe_b64encode

from flask import Flask

from ..errors import ConfigurationError, UnknownJob
from ..support.extras import needs_extra

with needs_extra("encryption"):
    from cryptography.fernet import Fernet, InvalidToken, MultiFernet
    from cryptography.hazmat.primitives.hashes import SHA256
    from cryptography.hazmat.primitives.kdf.hkdf import HKDF


class Cipher:
    """Turns JSON into a JSON string that only this app can read, and back."""

    def __init__(self, app: Flask) -> None:
        if not app.secret_key:
            raise ConfigurationError("An encrypted job needs a key. Set SECRET_KEY.")
        secrets = [app.secret_key, *(app.config.get("SECRET_KEY_FALLBACKS") or ())]
        self._fernet = MultiFernet(map(_derive, secrets))

    def seal(self, data: bytes) -> bytes:
        return b'"%b"' % self._fernet.encrypt(data)

    def open(self, token: bytes) -> bytes:
        try:
            return self._fernet.decrypt(token[1:-1])
        except InvalidToken:
            raise UnknownJob(
                "The payload was encrypted with another SECRET_KEY. "
                "Add that key to SECRET_KEY_FALLBACKS."
            ) from None


def _derive(secret: str | bytes) -> Fernet:
    material = secret.encode() if isinstance(secret, str) else secret
    key = HKDF(SHA256(), length=32, salt=None, info=b"flask-queueing payload").derive(material)
    return Fernet(urlsafe_b64encode(key))
