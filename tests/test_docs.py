"""The samples in README.md and docs/ run, excerpts are verbatim, and links lead somewhere."""

import multiprocessing
import re
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from textwrap import dedent

import pytest

from tests.support.samples import run_page

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
FENCED = re.compile(r"^( *)```(\w*)\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)
EXCERPT = re.compile(r"# (sample_app/\S+\.py)\n")

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def python_blocks(page):
    text = page.read_text()
    for block in FENCED.finditer(text):
        if block[2] == "python":
            yield text.count("\n", 0, block.start(3)), dedent(block[3])


def prose(page):
    return FENCED.sub("", page.read_text())


def anchors(page):
    headings = re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.fixture(scope="module")
def elsewhere():
    """Another process, because samples connect signals and register classes for good."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        yield pool


@each_page
def test_samples_run(page, elsewhere, tmp_path):
    blocks = [(line, source) for line, source in python_blocks(page) if not EXCERPT.match(source)]
    if blocks:
        elsewhere.submit(run_page, str(page), blocks, tmp_path).result()


@each_page
def test_excerpts_are_in_the_sample_app_word_for_word(page):
    for line, source in python_blocks(page):
        if heading := EXCERPT.match(source):
            excerpt = dedent(source[heading.end() :])
            lines, size = (ROOT / heading[1]).read_text().splitlines(True), excerpt.count("\n")
            windows = (dedent("".join(lines[at : at + size])) for at in range(len(lines)))
            assert excerpt in windows, f"{page.name}:{line} is not in {heading[1]}"


@each_page
def test_relative_links_lead_to_a_file_and_a_heading(page):
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", prose(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or target.suffix != ".md" or anchor in anchors(target), link
