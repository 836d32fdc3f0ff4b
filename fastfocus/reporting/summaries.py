"""The tables that open a report: results before and after fine-tuning, and each seed's own."""

import math

from fastfocus.reporting.measures import FAILED_NOTE
from fastfocus.reporting.results import Results, mean_of_finite
from fastfocus.reporting.sheet import INTERVAL_NOTE, Sheet
from fastfocus.runs.lane import Arm
from fastfocus.runs.tables import Row


def _styles(results: Results) -> dict[str, str]:
    style = results.measure.style
    changes = dict.fromkeys(("paired change", "change"), f"+{style}")
    return {"pretrained": style, "fine-tuned": style, "audit CV": ".3f"} | changes


def _arms(results: Results) -> list[Arm | None]:
    """Pretraining stands in where there is no fine-tuning."""
    return [*results.arms] if results.arms else [None]


def _summary_row(results: Results, arm: Arm | None) -> Row:
    """All of it is over the seeds that have reached the row's step, if any has."""
    measure, final = results.measure, results.final(arm)
    checkpoint = arm.checkpoint if arm else results.last_step(None)
    seeds, before, cv = (
        final or results.planned(arm),
        results.at(None, checkpoint),
        results.cv(checkpoint),
    )
    row: Row = {"pretrained": measure.estimate([before[seed] for seed in seeds if seed in before])}
    if arm:
        row = {"variant": results.label(arm)} | row
        row["fine-tuned"] = measure.estimate(list(final.values()))
        row["paired change"] = measure.difference(final, before)
    return row | {
        "audit CV": mean_of_finite([cv[seed] for seed in seeds if seed in cv]).within(0, math.inf),
        "step": results.last_step(arm),
        "seeds": len(final),
        "unfinished": results.unfinished(arm),
        "failed": f"{len(results.failures(arm))} of {len(final)}",
    }


def summary(results: Results) -> Sheet:
    rows = [_summary_row(results, arm) for arm in _arms(results)]
    note = INTERVAL_NOTE
    if any(not row["failed"].startswith("0 ") for row in rows):
        note += f" Failed lanes (NaN, or Q far out of range) are counted. {FAILED_NOTE}"
    title = results.metric.capitalize()
    return Sheet("summary", title, rows, note, _styles(results), results.definition)


def each_seed(results: Results) -> Sheet:
    rows = []
    for arm in _arms(results):
        checkpoint = arm.checkpoint if arm else results.last_step(None)
        before, final = results.at(None, checkpoint), results.final(arm)
        for seed in results.planned(arm):
            start, end = (x[seed].value if seed in x else None for x in (before, final))
            row: Row = {"variant": results.label(arm)} if arm and len(results.arms) > 1 else {}
            row |= {"seed": seed, "pretrained": start, "audit CV": results.cv(checkpoint).get(seed)}
            if arm:
                row |= {"fine-tuned": end, "change": None if None in (start, end) else end - start}  # type: ignore[operator]
            state = results.failures(arm).get(seed, "unfinished" if end is None else "ok")
            rows.append(row | {"step": results.last_step(arm), "state": state})
    title = f"Each seed's {results.metric}"
    return Sheet("each-seed", title, rows, styles=_styles(results), definition=results.definition)
