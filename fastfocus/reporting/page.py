"""The report: one self-contained page, with each figure and table also as files beside it."""

import base64
import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import jinja2
from matplotlib.figure import Figure

from fastfocus.reporting import (
    audit_figures,
    audit_tables,
    comparisons,
    curves,
    map_figures,
    summaries,
)
from fastfocus.reporting.display import counted
from fastfocus.reporting.preamble import departures
from fastfocus.reporting.results import Results
from fastfocus.reporting.sheet import Sheet
from fastfocus.reporting.style import save_figure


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


def _runs_table(results: Results) -> Sheet:
    rows = [
        {
            "run": run.name,
            "seeds": run.config.seeds,
            "first seed": run.config.first_seed,
            "state": "finished" if run.manifest.finished else "unfinished",
            "data": f"{data.origin}, {data.transitions:,} transitions, {data.sha256[:8]}",
            "physics": run.config.physics
            if "physics" in run.manifest.task.settings_used
            else run.manifest.task.simulator(run.config.physics),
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
    drawing = results.runs[0].manifest.task.drawing
    if drawing and results.tables["paths"]:
        note = "The first episodes of the seeds' last evaluations. A dot marks where one ended."
        note += f" At most {map_figures.PANELS} panels are drawn."
        yield Picture("paths", "Evaluation paths", map_figures.paths(results, drawing), note)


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
        not results.config.heads and "This learner has no critic ensemble, so there is no audit.",
        len(results.seeds) == 1 and "There is one seed, so there are no intervals.",
        results.repeated
        and f"{results.repeated} lanes are in more than one run. Each counts once.",
        " ".join(departures(results.runs[0].manifest)[:-1]).replace("\n", ""),
    ]
    return [notice for notice in notices if isinstance(notice, str) and notice]


def _title(results: Results, what: str) -> str:
    task, seeds = results.runs[0].manifest.task, counted(len(results.seeds), "seed")
    return ", ".join(filter(None, (task.name, f"preset {results.config.preset}", what, seeds)))


def section(
    results: Results, folder: Path, prefix: str, apart: list[str], smooth: int, burn_in: int | None
) -> Section:
    """Writes its files to `folder`. `apart` says why it is not merged with the first section."""
    if burn_in is None:
        burn_in = max(map(results.last_step, results.variants), default=0) // 10
    contents = filter(None, _contents(results, smooth, burn_in))
    what = results.offline_sweep and f"pretrained with {results.offline_sweep}"
    items = [_publish(each, folder, prefix) for each in contents]
    return Section(_title(results, what), _notices(results, apart), items)


def offline_sweep_section(
    each: Sequence[Results], folder: Path, prefix: str, smooth: int
) -> Section:
    """Compares the values of --offline.sweep, each of which also has a section of its own."""
    picture = Picture("offline-sweep-curves", "Learning curves", curves.of_run(each, smooth), "")
    items = [_publish(x, folder, prefix) for x in (summaries.offline_sweep(each), picture)]
    return Section(_title(each[0], "the pretraining sweep"), [], items)


def html(sections: Sequence[Section], names: Sequence[str]) -> str:
    template = jinja2.Template(Path(__file__).with_suffix(".html").read_text(), autoescape=True)
    return template.render(sections=sections, names=names)
