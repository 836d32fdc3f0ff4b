"""The tables that open a report: results before and after fine-tuning, and each seed's own."""

import math
from collections.abc import Sequence

from fastfocus.reporting import statistics
from fastfocus.reporting.measures import FAILED_NOTE
from fastfocus.reporting.results import Results, mean_of_finite
from fastfocus.reporting.sheet import INTERVAL_NOTE, Sheet
from fastfocus.runs.lane import Variant
from fastfocus.runs.tables import Row


def _styles(results: Results) -> dict[str, str]:
    style = results.measure.style
    changes = dict.fromkeys(("paired change", "change"), f"+{style}")
    return {"pretrained": style, "fine-tuned": style, "audit CV": ".3f"} | changes


def variants_or_pretraining(results: Results) -> list[Variant | None]:
    """Pretraining stands in where there is no fine-tuning."""
    return [*results.variants] if results.variants else [None]


def _summary_row(results: Results, variant: Variant | None) -> Row:
    """All of it is over the seeds that have reached the row's step, if any has."""
    measure, final = results.measure, results.final(variant)
    seeds = [*(final or results.planned(variant))]
    before, cv = results.start(variant), results.start_cv(variant)
    row: Row = {"pretrained": measure.estimate([before[seed] for seed in seeds if seed in before])}
    if variant:
        row = {"variant": results.label(variant)} | row
        row["fine-tuned"] = measure.estimate(list(final.values()))
        row["paired change"] = measure.difference(final, before)
    return row | {
        "audit CV": mean_of_finite([cv[seed] for seed in seeds if seed in cv]).within(0, math.inf),
        "step": results.last_step(variant),
        "seeds": len(final),
        "unfinished": results.unfinished(variant),
        "failed": f"{len(results.failures(variant))} of {len(final)}",
    }


def summary(results: Results) -> Sheet:
    rows = [_summary_row(results, variant) for variant in variants_or_pretraining(results)]
    note = INTERVAL_NOTE
    if any(not row["failed"].startswith("0 ") for row in rows):
        note += f" Failed lanes (NaN, or Q far out of range) are counted. {FAILED_NOTE}"
    title = results.metric.capitalize()
    return Sheet("summary", title, rows, note, _styles(results), results.definition)


def each_seed(results: Results) -> Sheet:
    rows = []
    for variant in variants_or_pretraining(results):
        before, final, cv = (
            results.start(variant),
            results.final(variant),
            results.start_cv(variant),
        )
        for seed in results.planned(variant):
            start, end = (x[seed].value if seed in x else None for x in (before, final))
            row: Row = (
                {"variant": results.label(variant)} if variant and len(results.variants) > 1 else {}
            )
            row |= {"seed": seed, "pretrained": start, "audit CV": cv.get(seed)}
            if variant:
                row |= {"fine-tuned": end, "change": None if None in (start, end) else end - start}  # type: ignore[operator]
            state = results.failures(variant).get(seed, "unfinished" if end is None else "ok")
            rows.append(row | {"step": results.last_step(variant), "state": state})
    title = f"Each seed's {results.metric}"
    return Sheet("each-seed", title, rows, styles=_styles(results), definition=results.definition)


def offline_sweep(each: Sequence[Results]) -> Sheet:
    """A row for each value of --offline.sweep and each variant, beside the first value."""
    first, rows = each[0], []
    for results in each:
        for variant in variants_or_pretraining(results):
            row: Row = {"pretrained with": results.offline_sweep or "not swept"}
            compared = results is not first and results.last_step(variant) == first.last_step(
                variant
            )
            finals = results.final(variant), first.final(variant)
            difference = statistics.unpaired(*finals, results.measure.is_rate).estimate
            rows.append(
                row
                | _summary_row(results, variant)
                | {"minus the first": difference if compared else None}
            )
    note = f"{INTERVAL_NOTE} The last column is of final results, with Welch's interval."
    styles = _styles(first) | {"minus the first": f"+{first.measure.style}"}
    title = f"{first.metric.capitalize()} for each value of the pretraining sweep"
    return Sheet("offline-sweep", title, rows, note, styles, first.definition)
