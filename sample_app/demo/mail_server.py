"""A real SMTP server on loopback that keeps what it receives, and can be made slow or stopped."""

import asyncio
import socket
import threading
import time
from pathlib import Path

from aiosmtpd.controller import Controller
from aiosmtpd.smtp import SMTP, Envelope, Session

MODES = {"healthy": "Healthy", "slow": "Slow (3 s)", "down": "Down"}


class MailServer:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.mode = "down"
        self._controller: Controller | None = None
        self._switching = threading.Lock()
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port: int = probe.getsockname()[1]

    def switch(self, mode: str) -> None:
        with self._switching:
            if mode == "down" and self._controller:
                self._controller.stop()
                self._controller = None
            elif mode != "down" and not self._controller:
                self._controller = Controller(self, "127.0.0.1", self.port, server_hostname="demo")
                self._controller.start()
            self.mode = mode

    async def handle_DATA(self, server: SMTP, session: Session, envelope: Envelope) -> str:
        if self.mode == "slow":
            await asyncio.sleep(3)
        # Renamed into place, so that the inbox never reads half a mail.
        arriving = self.folder / "arriving"
        arriving.write_bytes(envelope.original_content or b"")
        arriving.rename(self.folder / f"{time.time_ns()}.eml")
        return "250 OK"

    def mails(self) -> list[Path]:
        return sorted(self.folder.glob("*.eml"), reverse=True)
