import json
import re
import secrets
from urllib.parse import urlencode
from urllib.request import HTTPCookieProcessor, ProxyHandler, build_opener

from sample_app import create_app
from sample_app.extensions import db, queue
from tests.shop.forms import fill_in
from tests.shop.smtp import SmtpServer
from tests.support import QueueCli, Redis, free_port, wait_for


class RunningShop:
    """A web server, a worker and an SMTP server, which all end with `stack`."""

    def __init__(self, stack, connection, folder):
        self.smtp = stack.enter_context(SmtpServer())
        port = free_port()
        self.url = f"http://127.0.0.1:{port}"
        settings = self.smtp.settings | {
            "SECRET_KEY": "for tests only",
            "SHOP_URL": self.url,
            "DATABASE_URL": f"sqlite:///{folder / 'shop.db'}",
            "MAIL_TIMEOUT": 3,
            "QUEUE_CONNECTION": connection,
        }
        if connection == "redis":
            self.redis = stack.enter_context(Redis())
            settings["QUEUE_REDIS_URL"] = stack.enter_context(self.redis.database())

        self.app = create_app(**settings)
        with self.app.app_context():
            db.create_all()
            stack.callback(db.engine.dispose)

        cli = stack.enter_context(QueueCli("tests/shop/watched.py", settings))
        self.web = cli.spawn("flask", "run", "--port", port)
        self.worker = cli.work("--json", "--queue", "emails,mail,default")
        self.web.wait_for_output("Running on")
        self._browser = build_opener(ProxyHandler({}), HTTPCookieProcessor())

    def get(self, url):
        with self._browser.open(url) as response:
            return response.read()

    def fill_in(self, **answers):
        """The form of a new customer, whose mail can be told from everyone else's."""
        email = f"{secrets.token_hex(6)}@example.com"
        return fill_in(self.get(self.url).decode(), email=email, **answers)

    def submit(self, form):
        """Returns the address of the order's page."""
        with self._browser.open(self.url, urlencode(form).encode()) as response:
            return response.url

    def wait_until_sent(self, page):
        wait_for(lambda: b"We mailed it" in self.get(page), explain=lambda: str(self.worker))

    def catch_up(self):
        """One process takes invoices in order, so after a new one no earlier one is left."""
        self.wait_until_sent(self.submit(self.fill_in()))

    def invoice_attempts(self):
        lines = [json.loads(line) for line in re.findall(r"(.+)\n", self.worker.stdout)]
        return [line for line in lines if line.get("name") == "SendInvoice"]

    def order_that_fails(self, form):
        """Returns the order's page, and the worker's line about the first attempt."""

        def retries():
            return [line for line in self.invoice_attempts() if line["outcome"] == "retry"]

        earlier = len(retries())
        page = self.submit(form)
        return page, wait_for(lambda: retries()[earlier:], explain=lambda: str(self.worker))[0]

    def skip_the_wait(self, attempt):
        with self.app.app_context():
            if job := queue.find(attempt["id"]):
                job.run_now()
