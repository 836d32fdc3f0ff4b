"""The report: one self-contained page, with each figure and table also as files beside it."""

import base64
import dataclasses
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import jinja2
from matplotlib.figure import Figure

from fastfocus.errors import InputError
from fastfocus.files import short_hash
from fastfocus.reporting import (
    audit_figures,
    audit_tables,
    comparisons,
    curves,
    maze_figures,
    summaries,
)
from fastfocus.reporting.display import counted
from fastfocus.reporting.preamble import departures
from fastfocus.reporting.results import Results
from fastfocus.reporting.sheet import Sheet
from fastfocus.reporting.style import save_figure
from fastfocus.runs.compatibility import key_of, protocol
from fastfocus.runs.folder import Paths, Run, as_paths
from fastfocus.runs.outputs import Output
from fastfocus.runs.pooling import Stored, pooled, reasons_apart
from fastfocus.sim.tasks import MazeTask


class Picture(NamedTuple):
    name: str
    title: str
    figure: Figure
    note: str


@dataclasses.dataclass(frozen=True)
class Item:
    """A sheet or a picture, as the page shows it."""

    title: str
    note: str
    stem: str
    suffixes: tuple[str, str]
    sheet: Sheet | None = None
    image: str = ""
    width: int = 0


@dataclasses.dataclass(frozen=True)
class Section:
    title: str
    notices: list[str]
    items: list[Item]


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


def _runs_table(results: Results) -> Sheet:
    rows = [
        {
            "run": run.name,
            "seeds": run.config.seeds,
            "first seed": run.config.first_seed,
            "state": "finished" if run.manifest.finished else "unfinished",
            "data": f"{data.origin}, {data.transitions:,} transitions, {data.sha256[:8]}",
            "physics": run.config.physics
            if isinstance(run.manifest.task, MazeTask)
            else "Gymnasium",
            "device": run.manifest.device,
        }
        for run in results.runs
        if (data := run.manifest.data)
    ]
    return Sheet("runs", "Runs", rows)


def _audit_contents(results: Results) -> Iterator[Sheet | Picture | None]:
    rows = [
        audit_tables.checkpoint_row(
            seed, step, audit, results.metric, results.at(None, step).get(seed)
        )
        for (seed, step), audit in results.audits.items()
    ]
    title = "Heterogeneity over checkpoints (FOCUS's Figure 1a)"
    yield Picture(
        "heterogeneity", title, audit_figures.heterogeneity(results), "Thin lines are seeds."
    )
    note = f"A dot marks the top head. At most {audit_figures.HEAT_MAPS} seeds are shown."
    yield Picture(
        "footprints", "Footprints (FOCUS's Figure 1b)", audit_figures.heat_maps(results), note
    )
    yield audit_tables.over_seeds(rows, results.measure, results.definition)
    yield audit_tables.turnover(results.audits, results.definition)
    yield audit_tables.each_checkpoint(rows, results.definition)


def _contents(results: Results, smooth: int, burn_in: int) -> Iterator[Sheet | Picture | None]:
    yield _runs_table(results)
    yield summaries.summary(results)
    note = (
        "Unsmoothed."
        if smooth == 1
        else f"Each point is the mean of the last {smooth} evaluations."
    )
    yield Picture(
        "curves",
        "Learning curves",
        curves.overview(results, smooth),
        f"{note} Thin lines are seeds.",
    )
    yield comparisons.transfer_table(results, burn_in)
    yield (paired := comparisons.against_all(results, burn_in))
    if paired:
        yield Picture(
            "differences",
            "Paired differences",
            audit_figures.differences(paired),
            f"{paired.note} At most {audit_figures.DIFFERENCES} rows are drawn.",
        )
    yield comparisons.mixing_table(results)
    if shares := curves.ratio_curves(results):
        yield Picture(
            "ratios",
            "The offline share over time",
            curves.ratios(results, shares),
            "As realised in the batches.",
        )
    yield summaries.each_seed(results)
    if results.audits:
        yield from _audit_contents(results)
    task = results.runs[0].manifest.task
    if isinstance(task, MazeTask) and results.tables["paths"]:
        note = "The first episodes of the seeds' last evaluations. A dot marks where one ended."
        note += f" At most {maze_figures.PANELS} panels are drawn."
        yield Picture("paths", "Evaluation paths", maze_figures.paths(results, task), note)


def _publish(content: Sheet | Picture, folder: Path, prefix: str) -> Item:
    stem = prefix + content.name
    if isinstance(content, Sheet):
        content.write_csv(folder / f"{stem}.csv")
        (folder / f"{stem}.tex").write_text(content.latex(), encoding="utf-8")
        return Item(content.title, content.full_note, stem, ("csv", "tex"), content)
    for suffix in ("pdf", "png"):
        save_figure(content.figure, folder / f"{stem}.{suffix}")
    image = base64.b64encode((folder / f"{stem}.png").read_bytes()).decode()
    width = round(115 * content.figure.get_figwidth())
    return Item(content.title, content.note, stem, ("pdf", "png"), image=image, width=width)


def _notices(results: Results, changed: list[str]) -> list[str]:
    unfinished = [run.name for run in results.runs if not run.manifest.finished]
    resumed = [run.name for run in results.runs if max(map(len, run.manifest.code.values())) > 1]
    notices = [
        changed and f"It differs from the first section: {'; '.join(changed)}.",
        resumed and f"The code changed part of the way through {', '.join(resumed)}.",
        unfinished
        and f"Not finished: {', '.join(unfinished)}. Each row states its own step and seeds.",
        len(results.seeds) == 1 and "There is one seed, so there are no intervals.",
        results.repeated
        and f"{results.repeated} lanes are in more than one run. Each counts once.",
        " ".join(departures(results.runs[0].manifest)[:-1]).replace("\n", ""),
    ]
    return [notice for notice in notices if isinstance(notice, str) and notice]


def _keys(groups: Sequence[Sequence[Stored]]) -> list[str]:
    """A name for each section, from its protocol. Only where two share that does more count."""
    firsts = [group[0].run for group in groups]
    keys = [key_of(protocol(run.manifest)) for run in firsts]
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
            results = Results.merged(members)
            start = (
                max(map(results.last_step, results.arms), default=0) // 10
                if burn_in is None
                else burn_in
            )
            contents = filter(None, _contents(results, smooth, start))
            items = [_publish(each, folder, f"{key}-" * (key != plain)) for each in contents]
            seeds = counted(len(results.seeds), "seed")
            title = f"{results.runs[0].manifest.task.name}, preset {results.config.preset}, {seeds}"
            apart = [] if members is groups[0] else reasons_apart(members[0], groups[0])
            sections.append(Section(title, _notices(results, apart), items))
        template = jinja2.Template(Path(__file__).with_suffix(".html").read_text(), autoescape=True)
        text = template.render(sections=sections, names=[run.name for run in given])
        (folder / page.name).write_text(text, encoding="utf-8")
    return Report(page, sections)
