"""The report: one self-contained page, with each figure and table also as files beside it."""

import base64
import dataclasses
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import jinja2

from fastfocus.reporting.sheet import Sheet
from fastfocus.reporting.style import Picture, save_figure


class Video(NamedTuple):
    name: str
    title: str
    # A GIF.
    path: Path


Content = Sheet | Picture | Video


@dataclasses.dataclass(frozen=True)
class Item:
    """A sheet, a picture or a video, as the page shows it."""

    title: str
    note: str
    stem: str
    # Of its files. An image is the last.
    suffixes: tuple[str, ...]
    sheet: Sheet | None = None
    image: str = ""
    width: int = 0


@dataclasses.dataclass(frozen=True)
class Section:
    title: str
    notices: list[str]
    items: list[Item]


def _encoded(path: Path) -> str:
    return base64.b64encode(path.read_bytes()).decode()


def _publish(content: Content, folder: Path, stem: str) -> Item:
    if isinstance(content, Sheet):
        content.write_csv(folder / f"{stem}.csv")
        (folder / f"{stem}.tex").write_text(content.latex(), encoding="utf-8")
        return Item(content.title, content.full_note, stem, ("csv", "tex"), content)
    if isinstance(content, Video):
        image = _encoded(shutil.copyfile(content.path, folder / f"{stem}.gif"))
        return Item(content.title, "", stem, ("gif",), image=image)
    save_figure(content.figure, folder / f"{stem}.pdf", png := folder / f"{stem}.png")
    width = round(115 * content.figure.get_figwidth())
    return Item(content.title, content.note, stem, ("pdf", "png"), image=_encoded(png), width=width)


def publish(contents: Iterable[Content | None], folder: Path, prefix: str = "") -> list[Item]:
    """Writes their files to `folder`."""
    return [_publish(each, folder, prefix + each.name) for each in contents if each]


def html(answer: str, overview: Section, sections: Sequence[Section], names: Sequence[str]) -> str:
    source = Path(__file__).with_suffix(".html").read_text(encoding="utf-8")
    template = jinja2.Template(source, autoescape=True, trim_blocks=True)
    return template.render(answer=answer, overview=overview, sections=sections, names=names)
