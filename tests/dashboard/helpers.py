"""A user with a test client, who reads pages and presses their buttons."""

from html.parser import HTMLParser

PAGES = [
    *("/", "/queues", "/workers", "/failures", "/batches", "/schedules", "/events", "/search?q=o"),
    *(
        f"/jobs?state={tab}"
        for tab in ("waiting", "delayed", "running", "recent", "failed", "kept")
    ),
]


class Page(HTMLParser):
    def __init__(self, response):
        super().__init__()
        self.status, self.html = response.status_code, response.text
        self.elements = []  # (tag, attributes, words)
        self._open = []
        self.feed(self.html)

    def handle_starttag(self, tag, attributes):
        self.elements.append(element := (tag, dict(attributes), []))
        if tag not in ("meta", "link", "input", "img"):
            self._open.append(element)

    def handle_endtag(self, tag):
        assert self._open.pop()[0] == tag

    def handle_data(self, data):
        for _, _, words in self._open:
            words += data.split()

    def all(self, tag):
        return [(values, " ".join(words)) for name, values, words in self.elements if name == tag]

    @property
    def text(self):
        return self.all("body")[0][1]

    @property
    def rows(self):
        return [text for values, text in self.all("tr") if "id" in values]

    def link(self, text):
        return next((values["href"] for values, words in self.all("a") if words == text), None)

    def form(self, label, target=None):
        """Where the first button with this label posts, and what."""
        fields = {v["name"]: v["value"] for v, _ in self.all("input") if v["type"] == "hidden"}
        button = next(
            values
            for values, words in self.all("button")
            if words == label and "formaction" in values and target in (None, values["value"])
        )
        return button["formaction"], fields | {button["name"]: button["value"]}


class User:
    def __init__(self, app, prefix):
        self.client, self._prefix = app.test_client(), prefix

    def get(self, path, **query):
        return self.follow(self._prefix + path, query_string=query or None)

    def follow(self, address, **options):
        return Page(self.client.get(address, follow_redirects=True, buffered=True, **options))

    def press(self, page, label, target=None, **options):
        address, fields = page.form(label, target)
        return Page(self.client.post(address, data=fields, follow_redirects=True, **options))


def mount(site, authorize=lambda: True, prefix="/queue", **options):
    site.runtime.packages = set()  # Or every test module's events would be this app's.
    site.app.testing = True
    blueprint = site.queue.dashboard(authorize=authorize, **options)
    site.app.register_blueprint(blueprint, url_prefix=prefix)
    return User(site.app, prefix)
