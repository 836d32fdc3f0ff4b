"""The tables that compare methods across tasks."""

import numpy as np

from fastfocus.reporting import aggregates
from fastfocus.reporting.aggregates import AGGREGATES, Aggregate
from fastfocus.reporting.display import counted
from fastfocus.reporting.grid import (
    FULL_MARKS,
    Grid,
    difference,
    final,
    pretrained,
    result,
    share_pretraining,
)
from fastfocus.reporting.measures import FAILED_NOTE
from fastfocus.reporting.methods import Cell, Method, between, in_words
from fastfocus.reporting.sheet import INTERVAL_NOTE, Lines, Sheet
from fastfocus.reporting.statistics import Estimate
from fastfocus.reporting.style import METRIC_NAMES
from fastfocus.runs.tables import Row

BOOTSTRAP_NOTE = (
    "Intervals are 95%, from a bootstrap of the seeds within each task, widened for few seeds. "
    f"They need {aggregates.FEWEST_SEEDS} seeds in every task."
)


def _ends(name: str, estimate: Estimate) -> Row:
    return {f"{name}low": estimate.low, f"{name}high": estimate.high}


def _cell_row(method: Method, cell: Cell) -> Row:
    results, variant = cell.results, cell.variant
    after, before = result(cell), pretrained(cell)
    return {
        "method": method.name,
        "task": cell.task,
        "seeds": len(final(cell)),
        "mean": after.value,
        **_ends("", after),
        "pretrained": before.value,
        **_ends("pretrained_", before),
        "metric": results.metric,
        "phase": "online" if variant else "offline",
        "step": results.last_step(variant),
        "finished": int(results.has_ended(variant)),
        "failed": len(results.failures(variant)),
    }


def _arrow(estimates: list[Estimate], style: str) -> list[str]:
    """Two lines: the values, and under them the intervals."""
    values, intervals = zip(*(x.text(style).partition(" ")[::2] for x in estimates), strict=True)
    return [" → ".join(values), *[" → ".join(x or "n/a" for x in intervals)] * any(intervals)]


def _cell_lines(row: Row, style: str) -> Lines:
    after = Estimate(row["mean"], row["low"], row["high"])
    before = Estimate(row["pretrained"], row["pretrained_low"], row["pretrained_high"])
    facts = [counted(row["seeds"], "seed"), *[f"{row['failed']} failed"] * bool(row["failed"])]
    facts += [f"unfinished, at {row['step']:,}"] * (not row["finished"])
    estimates = [before, after] if row["phase"] == "online" else [after]
    return Lines([*_arrow(estimates, style), ", ".join(facts)])


def _total(grid: Grid, method: Method, rows: list[Row]) -> Lines | None:
    """Success rates count as percentages beside scores."""
    if len(grid.finished(method)) < len(grid.tasks):
        return None
    tasks, rates = list(grid.tasks), all(measure.is_rate for measure in grid.tasks.values())
    unit, style = (1, ".2f") if rates else (100, ".1f")
    mean = aggregates.aggregate("mean", grid.scores(method, tasks), grid.episodes(method, tasks))
    value, _, interval = (
        Estimate(*np.multiply(mean.widened, unit * len(tasks))).text(style).partition(" ")
    )
    before = unit * sum(row["pretrained"] / FULL_MARKS[row["metric"]] for row in rows)
    start = f"{before:{style}} → " * any(row["phase"] == "online" for row in rows)
    return Lines(filter(None, (start + value, interval)))


def comparison(grid: Grid) -> Sheet | None:
    rows: dict[str, Row] = {task: {"task": task} for task in grid.tasks}
    tidy, totals = list[Row](), dict[str, object](task="total")
    summed = len(grid.tasks) > 1 and all(x.name in FULL_MARKS for x in grid.tasks.values())
    for method in grid.methods:
        own = {task: _cell_row(method, x) for task, x in method.cells.items() if final(x)}
        tidy += own.values()
        for task, measure in grid.tasks.items():
            rows[task][method.name] = _cell_lines(own[task], measure.style) if task in own else None
        totals[method.name] = _total(grid, method, list(own.values())) if summed else None
    metrics = dict.fromkeys(METRIC_NAMES[x.name].lower() for x in grid.tasks.values())
    note = f"{' or '.join(metrics).capitalize()}, pretrained → fine-tuned. {INTERVAL_NOTE}"
    note += " Only a method that has finished every task has a total." * summed
    note += " In it, success counts as a percentage." * (summed and len(metrics) > 1)
    note += f" Failed lanes are counted. {FAILED_NOTE}" * any(row["failed"] for row in tidy)
    shown = [*rows.values(), *[totals] * summed]
    return (
        Sheet("comparison", "Methods by tasks", shown, note, tidy=tidy, totals=summed)
        if tidy
        else None
    )


def methods(grid: Grid) -> Sheet:
    """What each name stands for."""
    baseline, rows = list(grid.baseline.cells.values()), []
    for method in grid.methods:
        cells = list(method.cells.values())
        keys = between(cells, baseline)
        implied = ("pretraining", *["code"] * ("agent.kind" in keys))
        keys = [key for key in keys if key not in implied]
        shared = next((x for x in cells if x.task in grid.baseline.cells), cells[0])
        words = [in_words(key, shared.settings.get(key)) for key in keys]
        runs = dict.fromkeys(run.name for cell in cells for run in cell.results.runs)
        rows.append(
            {
                "method": method.name,
                "differs from the baseline in": "; ".join(filter(None, words)),
                "runs": ", ".join(runs),
            }
        )
    note = f"The baseline is '{grid.baseline.name}'. Name a method with --label when training."
    return Sheet("methods", "The methods", rows, note, wraps=True)


def _tidy(names: Row, found: Aggregate) -> Row:
    estimates = _ends("", found.widened) | _ends("bootstrap_", found.plain)
    return names | {"estimate": found.plain.value} | estimates


def aggregated(grid: Grid) -> Sheet | None:
    rows, tidy = [], []
    for scope in grid.scopes:
        for method in scope.methods:
            given = grid.scores(method, scope.tasks), grid.episodes(method, scope.tasks)
            found = {name: aggregates.aggregate(name, *given) for name in AGGREGATES}
            names: Row = {"method": method.name, "over": scope.words}
            rows.append(names | {name: each.widened for name, each in found.items()})
            names["tasks"] = len(scope.tasks)
            tidy += [_tidy(names | {"statistic": name}, each) for name, each in found.items()]
    note = (
        "Of final results, as shares of full marks: the success rate, or the normalised score over "
        "100. The median is of the tasks' means, and IQM the mean of the middle half of all seeds. "
        f"{BOOTSTRAP_NOTE} A method is left out wherever it lacks a task."
    )
    return Sheet("aggregates", "Aggregates", rows, note, tidy=tidy) if rows else None


def _comparable(grid: Grid, method: Method) -> list[tuple[Cell, Cell]]:
    """Its cells beside the baseline's, in the tasks that both have finished."""
    tasks = [task for task in grid.finished(method) if task in grid.finished(grid.baseline)]
    own = method is not grid.baseline
    return [(method.cells[task], grid.baseline.cells[task]) for task in tasks if own]


def chance_of_improving(pairs: list[tuple[Cell, Cell]]) -> Aggregate:
    """Of the first cell on the second, over these tasks."""
    paired = [share_pretraining(*x) and list(final(x[0])) == list(final(x[1])) for x in pairs]
    own, theirs = (
        [np.array([each.value for each in final(cell).values()]) for cell in side]
        for side in zip(*pairs, strict=True)
    )
    return aggregates.improvement(own, theirs, paired)


def improvement(grid: Grid) -> Sheet | None:
    rows, tidy = [], []
    for method in grid.methods:
        if not (pairs := _comparable(grid, method)):
            continue
        found = chance_of_improving(pairs)
        names = {"method": method.name, "baseline": grid.baseline.name, "tasks": len(pairs)}
        rows.append({"method": method.name, "probability": found.widened, "tasks": len(pairs)})
        tidy.append(_tidy(names, found))
    title = f"Probability of improvement over {grid.baseline.name}"
    note = (
        "The chance that a seed of the method ends above one of the baseline, in a task that both "
        f"have finished. A tie counts half, so 0.5 is no better. {BOOTSTRAP_NOTE}"
    )
    return Sheet("improvement", title, rows, note, tidy=tidy) if rows else None


def against_baseline(grid: Grid) -> Sheet | None:
    rows = []
    for method in grid.methods:
        for own, theirs in _comparable(grid, method):
            found, paired = difference(own, theirs), share_pretraining(own, theirs)
            pairs = len(final(own).keys() & final(theirs).keys())
            apart = f"{len(final(own))} and {len(final(theirs))}, unpaired"
            rows.append(
                {
                    "method": method.name,
                    "task": own.task,
                    "difference": found.estimate,
                    "resolvable": found.resolvable,
                    "seeds": f"{pairs}, paired" if paired else apart,
                }
            )
    title = f"Each method minus {grid.baseline.name}"
    note = (
        "Of final results, with 95% intervals that are not corrected for their number. Seeds are "
        "paired only where both go on from the same pretrained weights; elsewhere the interval is "
        "Welch's. Resolvable is the smallest true difference that these seeds would detect four "
        "times in five."
    )
    return Sheet("against-baseline", title, rows, note, {"difference": "+.2f"}) if rows else None
