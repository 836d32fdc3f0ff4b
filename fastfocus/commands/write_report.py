"""`report`."""

import dataclasses
import os
import re
from collections.abc import Sequence
from pathlib import Path

from fastfocus.errors import InputError
from fastfocus.files import short_hash
from fastfocus.reporting.grid import Grid
from fastfocus.reporting.overview import answer, overview
from fastfocus.reporting.page import Section, html
from fastfocus.reporting.results import Results
from fastfocus.reporting.sections import Reading, offline_sweep_section, section
from fastfocus.reporting.sheet import Sheet
from fastfocus.runs import exporting
from fastfocus.runs.compatibility import key_of
from fastfocus.runs.folder import Paths, Run, as_paths
from fastfocus.runs.outputs import LEDGER, Output
from fastfocus.runs.pooling import Stored, pooled, reasons_apart

# A section's figures take several seconds to draw.
_MOST_IN_FULL = 10
_MOST_FAILED_IN_FULL = 2


@dataclasses.dataclass(frozen=True)
class Report:
    page: Path
    # The sentence that the page opens with.
    answer: str
    # The comparison of methods, if there are several methods or tasks.
    overview: Section
    # One for each protocol.
    sections: list[Section]

    @property
    def tables(self) -> dict[str, Sheet]:
        """By the stem of their files."""
        items = (item for each in (self.overview, *self.sections) for item in each.items)
        return {item.stem: item.sheet for item in items if item.sheet}


def _keys(groups: Sequence[Sequence[Stored]]) -> list[str]:
    """A name for each section, from its protocol. Only where two share that does more count."""
    firsts = [group[0].run for group in groups]
    keys = [key_of(group[0].protocol, group[0].run.config) for group in groups]
    return [
        key if keys.count(key) == 1 or number == 0 else short_hash([key, run.path.resolve()])
        for number, (key, run) in enumerate(zip(keys, firsts, strict=True))
    ]


def _linked_from(page: Path) -> list[str]:
    """The files of a report, from its page."""
    text = page.read_bytes().decode(errors="replace") if page.is_file() else ""
    links = re.findall(r'<a class="files" href="([\w.-]+)"', text)
    return [page.name, *links] if "<h1>fastfocus report</h1>" in text else []


def _begun(paths: Sequence[Path]) -> tuple[list[Run], list[Stored], list[str]]:
    """The runs at these paths, those of them and their forks that have results, and the rest.

    A pattern such as runs/* also matches logs and reports, and runs that have only just begun.
    """
    runs = [Run(path) for path in paths]
    given = [run for run in runs if run.exists or not run.path.exists()] or runs
    found = {run.path.resolve(): run for each in given for run in (each, *each.forks())}
    begun = [
        x for x in map(Stored, found.values()) if x.run.manifest.data and x.rows("evaluations")
    ]
    if not begun:
        raise InputError(f"{given[0].path} has no evaluation yet, so there is nothing to report.")
    used = {each.run.path.resolve() for each in begun}
    left_out = [
        f"{run.path} ({'no evaluation yet' if run.exists else 'not a run'})"
        for run in runs
        if run.path.resolve() not in used and run.path.is_dir() and not (run.path / LEDGER).exists()
    ]
    return given, begun, [f"Left out: {', '.join(left_out)}."] * bool(left_out)


def _in_full(every: Sequence[Results], full: bool) -> Sequence[Results]:
    """The sections that get their figures. Among many, only the first with a failed lane do."""
    if full or len(every) <= _MOST_IN_FULL:
        return every
    failed = [each for each in every if any(map(each.failures, (None, *each.variants)))]
    return failed[:_MOST_FAILED_IN_FULL]


def write_report(
    runs: Paths,
    out: str | os.PathLike[str] | None = None,
    *,
    smooth: int = 1,
    burn_in: int | None = None,
    baseline: str | None = None,
    full: bool = False,
    export: str | os.PathLike[str] | None = None,
) -> Report:
    """Reports on run folders and their forks. Runs of one protocol and dataset are merged.

    `smooth` averages that many evaluations in the curves. `burn_in` is the first online step that
    Table 2 counts; None means a tenth of the run, as in FOCUS. `baseline` names the method that
    the others are compared with. `full` draws every section's figures, however many there are.
    `export` is a folder for copies of the runs' tables, from which the report can be drawn again.
    """
    if smooth < 1 or (burn_in or 0) < 0:
        raise InputError("--smooth must be at least 1, and --burn-in at least 0.")
    given, begun, notices = _begun(as_paths(runs))
    groups, reading = pooled(begun), Reading(smooth, burn_in)
    swept = list(map(Results.by_offline_sweep, groups))
    every = [results for each in swept for results in each]
    grid, detailed = Grid.of(every, baseline), _in_full(every, full)
    if len(detailed) < len(every):
        notices.append(
            f"With {len(every)} sections, most have no figures. To see one's, report on its run "
            "alone, or give --full."
        )
    default = (
        given[0].path / "report"
        if len(given) == 1
        else Path("runs", f"report-{short_hash(sorted(run.path.resolve() for run in given))}")
    )
    page = Path(out or default).expanduser() / "index.html"
    output, keys, sections = Output(page.parent, "report", _linked_from(page)), _keys(groups), []
    output.require_free(page.name)
    if export is not None:
        exporting.export(given, Path(export).expanduser())
    # Plain names go to a single run's own section. Among several, they stay with their section.
    plain = output.subject if len(given) > 1 and output.subject in keys else keys[0]
    with output.writing(plain, whole=True) as folder:
        firsts: dict[str, Sequence[Stored]] = {}
        for key, members, each in zip(keys, groups, swept, strict=True):
            first = firsts.setdefault(each[0].manifest.task.name, members)
            apart = [] if members is first else reasons_apart(members[0], first)
            prefix = f"{key}-" * (key != plain)
            if len(each) > 1:
                drawn = full or len(groups) <= _MOST_IN_FULL
                sections.append(offline_sweep_section(each, folder, prefix, reading, drawn))
            for results in each:
                point = len(each) > 1 and results.offline_sweep
                own = f"{short_hash([key, point])}-" if point else prefix
                sections.append(section(results, folder, own, apart, reading, results in detailed))
        report = Report(page, answer(grid), overview(grid, folder, reading, notices), sections)
        text = html(report.answer, report.overview, sections, [run.name for run in given])
        (folder / page.name).write_text(text, encoding="utf-8")
    return report
