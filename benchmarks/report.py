import operator
from statistics import median

COMPARISONS = {"≥": operator.ge, "≤": operator.le, "<": operator.lt}


class Run:
    """What was asked for on the command line, and the targets checked so far."""

    def __init__(self, options):
        self.options = options
        self.stores = options.stores
        self.targets = []

    def size(self, full, least=10):
        return max(least, round(full * self.options.scale))

    def wants(self, title):
        return self.options.only.casefold() in title.casefold()

    def median(self, measure, *args):
        """Each figure of `measure(*args)`, as its median over the repeats."""
        results = [measure(*args) for _ in range(self.options.repeat)]
        return {name: median(result[name] for result in results) for name in results[0]}

    def ratio(self, measure, store, ours, against, theirs, target):
        """Note `ours / theirs`, with a target such as "≥ 5"."""
        ratio = ours / theirs
        row = [measure, store, ours, f"{against}: {show(theirs)}", f"{ratio:.2f}x"]
        self.targets.append([*row, f"{target}x" if target else None, verdict(ratio, target)])

    def limit(self, measure, store, ours, target):
        self.targets.append([measure, store, ours, None, None, target, verdict(ours, target)])

    def print_targets(self):
        headings = ["Measure", "Store", "Ours", "Against", "Ratio", "Target", "Met"]
        print_table("Targets", headings, self.targets)


def verdict(value, target):
    if target is None:
        return None
    comparison, bound = target.split()
    return "yes" if COMPARISONS[comparison](value, float(bound)) else "**no**"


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
