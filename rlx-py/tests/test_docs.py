"""The Python examples of the README and the manual run as they stand."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
EXAMPLE = re.compile(r"^```python\n(.*?)^```$", re.MULTILINE | re.DOTALL)
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLES = {page.name: found for page in PAGES if (found := EXAMPLE.findall(page.read_text("utf-8")))}


@pytest.mark.parametrize("page", sorted({"README.md", "python.md", *EXAMPLES}))
def test_examples_run(page, python):
    python("\n".join(EXAMPLES[page]))
