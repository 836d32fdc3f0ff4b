"""The docs' Python examples run, and their links lead somewhere."""

import re
import shutil
from pathlib import Path

import pytest

from tests.support import SAMPLE, TINY

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLES = {
    page.name: code
    for page in PAGES
    if (code := re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
}


@pytest.mark.parametrize("name", EXAMPLES)
def test_examples_run(name, unbroken, tmp_path):
    shutil.copytree(unbroken.path, tmp_path / "runs" / "mine")
    shutil.copy(SAMPLE, "my-data.hdf5")
    Path("my.toml").write_text("dataset = 'my-data.hdf5'\n" + TINY.read_text())
    names = {}
    exec("\n".join(EXAMPLES[name]), names)
    assert "fastfocus" in names


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for target, anchor in re.findall(r"\]\((?!http)([^#)]*)#?(.*?)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists()
        if anchor:
            assert anchor in [
                title.lower().replace(" ", "-")
                for title in re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            ]
