"""`report`."""

import dataclasses
import os
import re
from collections.abc import Sequence
from pathlib import Path

from fastfocus.errors import InputError
from fastfocus.files import short_hash
from fastfocus.reporting.page import Section, html, offline_sweep_section, section
from fastfocus.reporting.results import Results
from fastfocus.reporting.sheet import Sheet
from fastfocus.runs.compatibility import key_of, protocol
from fastfocus.runs.folder import Paths, Run, as_paths
from fastfocus.runs.outputs import Output
from fastfocus.runs.pooling import Stored, pooled, reasons_apart


@dataclasses.dataclass(frozen=True)
class Report:
    page: Path
    # One for each protocol.
    sections: list[Section]

    @property
    def tables(self) -> dict[str, Sheet]:
        """By the stem of their files."""
        return {
            item.stem: item.sheet for each in self.sections for item in each.items if item.sheet
        }


def _keys(groups: Sequence[Sequence[Stored]]) -> list[str]:
    """A name for each section, from its protocol. Only where two share that does more count."""
    firsts = [group[0].run for group in groups]
    keys = [key_of(protocol(run.manifest), run.config) for run in firsts]
    return [
        key if keys.count(key) == 1 or number == 0 else short_hash([key, run.path.resolve()])
        for number, (key, run) in enumerate(zip(keys, firsts, strict=True))
    ]


def _linked_from(page: Path) -> list[str]:
    """The files of a report, from its page."""
    text = page.read_bytes().decode(errors="replace") if page.is_file() else ""
    links = re.findall(r'<a class="files" href="([\w.-]+)"', text)
    return [page.name, *links] if "<h1>fastfocus report</h1>" in text else []


def write_report(
    runs: Paths,
    out: str | os.PathLike[str] | None = None,
    *,
    smooth: int = 1,
    burn_in: int | None = None,
) -> Report:
    """Reports on run folders and their forks. Runs of one protocol and dataset are merged.

    `smooth` averages that many evaluations in the curves. `burn_in` is the first online step that
    Table 2 counts; None means a tenth of the run, as in FOCUS.
    """
    if smooth < 1 or (burn_in or 0) < 0:
        raise InputError("--smooth must be at least 1, and --burn-in at least 0.")
    given = [Run(path) for path in as_paths(runs)]
    found = {run.path.resolve(): run for each in given for run in (each, *each.forks())}
    begun = []
    for stored in map(Stored, found.values()):
        if stored.run.manifest.data and stored.tables["evaluations"]:
            begun.append(stored)
        elif stored.run in given:
            raise InputError(
                f"{stored.run.path} has no evaluation yet, so there is nothing to report."
            )
    groups = pooled(begun)
    default = (
        given[0].path / "report"
        if len(given) == 1
        else Path("runs", f"report-{short_hash(sorted(run.path.resolve() for run in given))}")
    )
    page = Path(out or default).expanduser() / "index.html"
    output, keys, sections = Output(page.parent, "report", _linked_from(page)), _keys(groups), []
    output.require_free(page.name)
    # Plain names go to a single run's own section. Among several, they stay with their section.
    plain = output.subject if len(given) > 1 and output.subject in keys else keys[0]
    with output.writing(plain, whole=True) as folder:
        for key, members in zip(keys, groups, strict=True):
            apart = [] if members is groups[0] else reasons_apart(members[0], groups[0])
            prefix, each = f"{key}-" * (key != plain), Results.by_offline_sweep(members)
            if len(each) > 1:
                sections.append(offline_sweep_section(each, folder, prefix, smooth))
            for results in each:
                swept = len(each) > 1 and results.offline_sweep
                own = f"{short_hash([key, swept])}-" if swept else prefix
                sections.append(section(results, folder, own, apart, smooth, burn_in))
        text = html(sections, [run.name for run in given])
        (folder / page.name).write_text(text, encoding="utf-8")
    return Report(page, sections)
