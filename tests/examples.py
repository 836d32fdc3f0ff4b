"""The files and commands that the docs show."""

import importlib.util
import re
import shlex
import sys
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def file_name(block):
    """A block of Python that starts with a comment such as `# mine.py` is a file to save."""
    return (match := re.match(r"# (\w+\.py)\n", block)) and match[1]


def save(page, folder=Path()):
    (text,) = filter(file_name, blocks(DOCS / page, "python"))
    (path := folder / file_name(text)).write_text(text)
    return path


def imported(page, folder):
    """The file of a page, as a module that has registered its learner or its task."""
    spec = importlib.util.spec_from_file_location((path := save(page, folder)).stem, path)
    spec.loader.exec_module(
        sys.modules.setdefault(path.stem, importlib.util.module_from_spec(spec))
    )
    return sys.modules[path.stem]


def commands(page):
    """Each as its module and its arguments."""
    lines = [line for block in blocks(DOCS / page, "bash") for line in block.splitlines()]
    return [(importlib.import_module(name), rest) for _, _, name, *rest in map(shlex.split, lines)]
