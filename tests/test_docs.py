"""The samples in README.md and docs/ run, excerpts are verbatim, and links lead somewhere."""

import multiprocessing
import re
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from textwrap import dedent

import pytest

from tests.support.samples import run_page

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
FENCED = re.compile(r"^( *)```(\w*)\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)
EXCERPT = re.compile(r"# (sample_app/\S+\.py)\n")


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


def samples(page):
    return [(line, source) for line, source in python_blocks(page) if not EXCERPT.match(source)]


def excerpts(page):
    return [(line, source) for line, source in python_blocks(page) if EXCERPT.match(source)]


def links(page):
    return re.findall(r"\]\((?!\w+:)([^)\s]+)\)", prose(page))


def each_page_with(find):
    return pytest.mark.parametrize("page", list(filter(find, PAGES)), ids=lambda page: page.name)


@each_page_with(samples)
def test_samples_run(page, elsewhere, tmp_path):
    elsewhere.submit(run_page, str(page), samples(page), tmp_path).result()


@each_page_with(excerpts)
def test_excerpts_are_in_the_sample_app_word_for_word(page):
    for line, source in excerpts(page):
        heading = EXCERPT.match(source)
        excerpt = dedent(source[heading.end() :])
        lines, size = (ROOT / heading[1]).read_text().splitlines(True), excerpt.count("\n")
        windows = (dedent("".join(lines[at : at + size])) for at in range(len(lines)))
        assert excerpt in windows, f"{page.name}:{line} is not in {heading[1]}"


def whole_files(page):
    """Blocks marked `py` make an app of their own, so they cannot follow the preamble."""
    return [block[3] for block in FENCED.finditer(page.read_text()) if block[2] == "py"]


def test_the_readmes_app_runs_on_a_real_worker(tmp_path, queue_cli):
    (source,) = whole_files(ROOT / "README.md")
    (tmp_path / "app.py").write_text(source)
    cli = queue_cli("app", cwd=tmp_path)
    signup = cli.spawn("flask", "signup")
    assert signup.wait() == 0, str(signup)

    worker = cli.work(env={"PYTHONUNBUFFERED": "1"})
    worker.wait_for_output("Welcome, user 1")
    worker.wait_for_output("The trial is over, with 10 credits left")


def test_the_readme_lists_every_page():
    listed = {ROOT / link.partition("#")[0] for link in links(ROOT / "README.md")}
    assert set(ROOT.glob("docs/*.md")) <= listed


def test_every_block_of_the_tutorial_is_an_excerpt():
    tutorial = ROOT / "docs/tutorial.md"
    assert excerpts(tutorial) and not samples(tutorial)


@each_page_with(links)
def test_relative_links_lead_to_a_file_and_a_heading(page):
    for link in links(page):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or target.suffix != ".md" or anchor in anchors(target), link
