"""What a report says of runs that share a task and their settings."""

import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path

from fastfocus.reporting import (
    audit_figures,
    audit_tables,
    bandit,
    comparisons,
    curves,
    lane_histories,
    map_figures,
    pool_gains,
    ranking,
    summaries,
    video,
)
from fastfocus.reporting.display import counted
from fastfocus.reporting.page import Content, Section, Video, publish
from fastfocus.reporting.preamble import departures
from fastfocus.reporting.results import Results
from fastfocus.reporting.sheet import Sheet
from fastfocus.reporting.style import Picture
from fastfocus.runs.tables import Row

_MOST_VIDEOS = 4
Contents = Iterator[Content | None]


@dataclasses.dataclass(frozen=True)
class Reading:
    """How curves are read: `report`'s options."""

    smooth: int
    # None means a tenth of the run.
    burn_in: int | None

    @property
    def note(self) -> str:
        if self.smooth == 1:
            return "Unsmoothed."
        return f"Each point is the mean of the last {self.smooth} evaluations."

    def first_step(self, results: Results) -> int:
        tenth = max(map(results.last_step, results.variants), default=0) // 10
        return tenth if self.burn_in is None else self.burn_in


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


def _pools(results: Results, burn_in: int) -> Contents:
    yield comparisons.transfer_table(results, burn_in)
    for control in comparisons.CONTROLS:
        yield (paired := comparisons.against(results, control, burn_in))
        if paired and control == "all":
            note = f"{paired.note} At most {audit_figures.DIFFERENCES} rows are drawn."
            figure = audit_figures.differences(paired)
            yield Picture("differences", "Paired differences", figure, note)


def _mixing(results: Results) -> Contents:
    yield comparisons.mixing_table(results)
    if shares := curves.ratio_curves(results):
        title, note = "The offline share over time", "As realised in the batches."
        yield Picture("ratios", title, curves.ratios(results, shares), note)
    if pulls := bandit.histories(results):
        yield bandit.table(results, pulls)
        note = (
            "Scores are ROAD's reward, averaged over the bandit's window and then over seeds. On "
            f"the right, a line is a seed. At most {bandit.DRAWN} variants are drawn."
        )
        yield Picture("arms", "The bandit's arms", bandit.figure(results, pulls), note)


def _over_checkpoints(results: Results, rows: list[Row]) -> Contents:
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


def _audit(results: Results, over_all: pool_gains.Gains) -> Contents:
    rows = [
        audit_tables.checkpoint_row(
            seed, step, audit, results.metric, results.at(None, step).get(seed)
        )
        for (seed, step), audit in results.audits.items()
    ]
    if not results.only_chosen_checkpoints:
        yield from _over_checkpoints(results, rows)
    if ranked := ranking.checkpoints(results):
        gains = pool_gains.audited(over_all)
        title, note = "Does the ranking mean anything?", "A dot is one checkpoint of one seed."
        yield Picture("ranking-checks", title, ranking.figure(ranked, gains), note)
        yield ranking.table(results, ranked)
        yield pool_gains.slope_table(results, gains) if gains else None
    yield audit_tables.each_checkpoint(rows, results.definition)


def _episodes(results: Results) -> Contents:
    drawing = results.manifest.task.drawing
    if drawing and results.rows("paths"):
        note = "The first episodes of the seeds' last evaluations. A dot marks where one ended."
        note += f" At most {map_figures.PANELS} panels are drawn."
        yield Picture("paths", "Evaluation paths", map_figures.paths(results, drawing), note)
    filmed = video.saved_in(results.runs, results.offline_sweep)
    for number, (caption, path) in enumerate(filmed[:_MOST_VIDEOS], 1):
        yield Video(f"video-{number}", f"An episode: {caption}", path)


def _in_full(results: Results, reading: Reading) -> Contents:
    yield _runs_table(results)
    yield summaries.summary(results)
    note = f"{reading.note} Thin lines are seeds."
    yield Picture("curves", "Learning curves", curves.overview(results, reading.smooth), note)
    burn_in = reading.first_step(results)
    gains = {x: pool_gains.gains(results, burn_in, x) for x in comparisons.CONTROLS}
    yield from _pools(results, burn_in)
    yield pool_gains.table(results, gains)
    yield from _mixing(results)
    yield summaries.each_seed(results)
    yield lane_histories.failures(results, results.rows("training"))
    yield from lane_histories.pictures(results)
    if results.audits:
        yield from _audit(results, gains["all"])
    yield from _episodes(results)


def _in_brief(results: Results) -> Contents:
    yield from (_runs_table(results), summaries.summary(results), summaries.each_seed(results))
    yield lane_histories.failures(results, results.unhealthy_rows)


def _notices(results: Results, changed: list[str], items: Sequence[Sheet]) -> list[str]:
    unfinished = [run.name for run in results.runs if not run.manifest.finished]
    resumed = [run.name for run in results.runs if max(map(len, run.manifest.code.values())) > 1]
    notices = [
        changed and f"It differs from the first section on this task: {'; '.join(changed)}.",
        resumed and f"The code changed part of the way through {', '.join(resumed)}.",
        unfinished
        and f"Not finished: {', '.join(unfinished)}. Each row states its own step and seeds.",
        *(bandit.notice(sheet) for sheet in items if sheet.name == "bandit"),
        not results.config.heads and "This learner has no critic ensemble, so there is no audit.",
        results.only_chosen_checkpoints
        and "It has only the checkpoints that --by-cv chose, so pretraining is not drawn here.",
        len(results.seeds) == 1 and "There is one seed, so there are no intervals.",
        results.repeated
        and f"{results.repeated} lanes are in more than one run. Each counts once.",
        " ".join(departures(results.manifest)[:-1]).replace("\n", ""),
    ]
    return [notice for notice in notices if isinstance(notice, str) and notice]


def _title(results: Results, what: str) -> str:
    first, *others = results.runs
    parts = results.manifest.task.name, first.label or results.config.agent.kind, what
    title = ", ".join(filter(None, (*parts, counted(len(results.seeds), "seed"))))
    return f"{title} ({first.name}{f' and {len(others)} more' * bool(others)})"


def section(
    results: Results, folder: Path, prefix: str, apart: list[str], reading: Reading, full: bool
) -> Section:
    """Writes its files to `folder`. `apart` says why it is not merged with an earlier section."""
    items = publish(_in_full(results, reading) if full else _in_brief(results), folder, prefix)
    what = results.offline_sweep and f"pretrained with {results.offline_sweep}"
    sheets = [item.sheet for item in items if item.sheet]
    return Section(_title(results, what), _notices(results, apart, sheets), items)


def offline_sweep_section(
    each: Sequence[Results], folder: Path, prefix: str, reading: Reading, full: bool
) -> Section:
    """Compares the values of --offline.sweep, each of which also has a section of its own."""
    contents: list[Content] = [summaries.offline_sweep(each)]
    if full:
        figure = curves.of_run(each, reading.smooth)
        contents.append(Picture("offline-sweep-curves", "Learning curves", figure, reading.note))
    return Section(_title(each[0], "the pretraining sweep"), [], publish(contents, folder, prefix))
