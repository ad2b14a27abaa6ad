from statistics import median


class Run:
    """What was asked for on the command line, and the comparisons made so far."""

    def __init__(self, options):
        self.options = options
        self.stores = options.stores
        self._results = []

    def size(self, full, least=10):
        return max(least, round(full * self.options.scale))

    def wants(self, title):
        return self.options.only.casefold() in title.casefold()

    def median(self, measure, *args):
        """Each figure of `measure(*args)`, as its median over the repeats."""
        results = [measure(*args) for _ in range(self.options.repeat)]
        return {name: median(result[name] for result in results) for name in results[0]}

    def ratio(self, measure, store, ours, against, theirs):
        row = [measure, store, ours, f"{against}: {show(theirs)}", f"{ours / theirs:.2f}x"]
        self._results.append(row)

    def figure(self, measure, store, ours):
        self._results.append([measure, store, ours, None, None])

    def print_results(self):
        print_table("Results", ["Measure", "Store", "Ours", "Against", "Ratio"], self._results)


def show(value):
    if isinstance(value, int | float):
        return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return value or ""


def print_table(title, headings, rows):
    lines = [headings, *([show(cell) for cell in row] for row in rows)]
    if len(lines) == 1:
        return
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    print(f"\n## {title}\n")
    for line in lines:
        print("|", " | ".join(map(str.ljust, line, widths)), "|", flush=True)
