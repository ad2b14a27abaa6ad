from pathlib import Path

from flask import render_template

from .models import Order


class InvoicePdf:
    """Built once per worker process, when the first job asks for it."""

    def __init__(self) -> None:
        # Importing WeasyPrint takes about a second, which only a worker should pay.
        import weasyprint
        from weasyprint.text.fonts import FontConfiguration

        self.parse = weasyprint.HTML
        # The default fetcher would read local files and make HTTP requests.
        self.fetcher = weasyprint.URLFetcher(allowed_protocols={"data"})
        self.fonts = FontConfiguration()
        css = (Path(__file__).parent / "static/invoice.css").read_text(encoding="utf-8")
        self.style = weasyprint.CSS(string=css, font_config=self.fonts)

    def render(self, order: Order) -> bytes:
        html = render_template("invoice.html", order=order)
        document = self.parse(string=html, url_fetcher=self.fetcher)
        pdf: bytes = document.write_pdf(stylesheets=[self.style], font_config=self.fonts)
        return pdf
