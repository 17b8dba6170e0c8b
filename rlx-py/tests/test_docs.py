"""The Python examples of the manual run as they stand. `tests/manual` checks its other blocks."""

import re
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
EXAMPLE = re.compile(r"^ *```python\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)
FOLDERS = [
    folder
    for folder in ROOT.glob("[!.]*/")
    if folder.name != "target" and not (folder / "pyvenv.cfg").exists()
]
PAGES = [*ROOT.glob("*.md"), *(page for folder in FOLDERS for page in folder.rglob("*.md"))]
EXAMPLES = {
    page.relative_to(ROOT).as_posix(): found
    for page in PAGES
    if (found := EXAMPLE.findall(page.read_text("utf-8")))
}


@pytest.mark.parametrize("page", sorted({"README.md", "docs/python.md", *EXAMPLES}))
def test_examples_run(page, python, tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    python("\n".join(map(textwrap.dedent, EXAMPLES[page])))
