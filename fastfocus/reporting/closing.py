"""What a job says when it ends: the answer first, and all of it on one screen."""

import itertools
import shlex
import textwrap
from collections.abc import Iterator

from fastfocus.focus.footprints import regime
from fastfocus.reporting.comparisons import mixing_table
from fastfocus.reporting.display import counted
from fastfocus.reporting.measures import FAILED_NOTE
from fastfocus.reporting.results import Results, mean_of_finite
from fastfocus.reporting.sheet import Sheet, over_seeds
from fastfocus.reporting.style import METRIC_NAMES
from fastfocus.reporting.summaries import offline_sweep, summary
from fastfocus.runs.folder import CURVES, Run
from fastfocus.runs.pooling import Stored

# Enough for the ten rules of ROAD's table. The report has the rest.
_MOST_VARIANTS = 10


def _aligned(rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in itertools.zip_longest(*rows, fillvalue="")]
    return [f"  {'  '.join(map(str.ljust, row, widths))}".rstrip() for row in rows]


def _column(sheet: Sheet, name: str) -> list[str]:
    return [cells[sheet.columns.index(name)] for cells in sheet.cells]


def _one_variant(sheet: Sheet) -> list[str]:
    names = [
        name for name in ("pretrained", "fine-tuned", "paired change") if name in sheet.columns
    ]
    return _aligned([[name, *_column(sheet, name)] for name in names])


def _several_variants(results: Results, sheet: Sheet) -> Iterator[str]:
    columns = {name: _column(sheet, name) for name in sheet.columns[:4]}
    if len({variant.checkpoint for variant in results.variants}) == 1:
        yield f"  pretrained  {columns.pop('pretrained')[0]}"
    rules, best = mixing_table(results), []
    if rules and len(rules.rows) == len(sheet.rows) and "pretrained" not in columns:
        margins = dict(zip(_column(rules, "rule"), _column(rules, "ROAD minus this"), strict=True))
        columns["ROAD minus this"] = [margins[label] for label in columns["variant"]]
        best = [row["rule"] for row in rules.rows if row["note"]]
    for name in ("seeds", "step"):
        if len({row[name] for row in sheet.rows}) > 1:
            columns[name] = _column(sheet, name)
    rows = [list(cells) for cells in zip(*columns.values(), strict=True)]
    yield from _aligned([list(columns), *rows[:_MOST_VARIANTS]])
    if len(rows) > _MOST_VARIANTS:
        yield f"  and {len(rows) - _MOST_VARIANTS:,} more, which the report has"
    elif best:
        yield textwrap.fill(f"Best fixed ratio, chosen on these seeds: {'; '.join(best)}", 79)


def _swept_values(results: Results, sheet: Sheet) -> list[str]:
    names = ["pretrained with", *["variant"] * (len(results.variants) > 1), "pretrained"]
    names += ["fine-tuned"] * bool(results.variants) + ["minus the first"]
    rows = [list(cells) for cells in zip(*(_column(sheet, name) for name in names), strict=True)]
    more = len(rows) - _MOST_VARIANTS
    rest = [f"  and {more:,} more, which the report has"] * (more > 0)
    return _aligned([names, *rows[:_MOST_VARIANTS]]) + rest


def _cvs(results: Results) -> dict[str, dict[int, float]]:
    """By seed, at the checkpoints that --by-cv chose, or else at the last."""
    chosen = [x for x in results.variants if isinstance(x.checkpoint, str)]
    if chosen or not results.audits:
        return {f"the {x.checkpoint}": results.start_cv(x) for x in chosen}
    step = max(step for _, step in results.audits)
    return {f"{step:,} updates": results.cv(step)}


def _remarks(results: Results) -> Iterator[str]:
    if failed := sum(map(len, map(results.failures, results.variants))) or len(
        results.failures(None)
    ):
        yield f"{counted(failed, 'lane')} failed (NaN, or Q far out of range) and still count."
        yield FAILED_NOTE
    if results.variants and (online := results.config.online).steps < online.first_update:
        yield "Fine-tuning ended in its warm-up: no update was made, so any change is chance."
    for where, cvs in _cvs(results).items():
        cv = mean_of_finite(cvs.values()).within(0, float("inf"))
        verdict = f"{cv.text('.3f')} at {where}, {regime(cv.value)}"
        yield f"FOCUS audit CV ({results.definition}): {verdict}"


def _reported(run: Run) -> Run:
    """A fork is best reported with its parent, whose report includes it."""
    parent = Run(run.path.parent.parent)
    return parent if run.path.parent.name == "forks" and parent.exists else run


def closing(run: Run) -> str:
    each = Results.by_offline_sweep([Stored(run)])
    results, swept = each[0], len(each) > 1
    sheet = offline_sweep(each) if swept else summary(results)
    over = over_seeds({row["seeds"] for row in sheet.rows}, "mean [95% interval]")
    if swept:
        answer = _swept_values(results, sheet)
    else:
        answer = list(_several_variants(results, sheet)) if sheet.rows[1:] else _one_variant(sheet)
    remarks = [
        f"{one.offline_sweep}: {remark}" if swept else remark
        for one in each[:_MOST_VARIANTS]
        for remark in _remarks(one)
    ]
    return "\n".join(
        [
            f"\n{METRIC_NAMES[results.metric]}: {over}",
            *answer,
            *remarks,
            "",
            f"Learning curves: {run.path / CURVES}",
            f"Run folder: {run.path}",
            f"Next: python -m fastfocus.report {shlex.quote(str(_reported(run).path))}",
        ]
    )
