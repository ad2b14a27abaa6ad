import re
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
BLOCKS = re.findall(r"```python\n(.*?)```", (ROOT / "docs/tutorial.md").read_text("utf-8"), re.S)


@pytest.mark.parametrize("block", BLOCKS, ids=lambda block: block.split()[1])
def test_each_sample_is_an_excerpt_of_the_file_it_names(block):
    heading, _, excerpt = block.partition("\n")
    source = (ROOT / heading.removeprefix("# ")).read_text("utf-8")
    assert any(textwrap.indent(excerpt, " " * depth) in source for depth in (0, 4, 8))
