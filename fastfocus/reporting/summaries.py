"""The tables that open a report: results before and after fine-tuning, and each seed's own."""

from fastfocus.reporting.results import Results, mean_of_finite
from fastfocus.reporting.sheet import Sheet, interval_note
from fastfocus.runs.lane import Arm
from fastfocus.runs.tables import Row

# More arms than this do not fit side by side.
_ARM_COLUMNS = 6


def summary(results: Results) -> Sheet:
    rows: list[Row] = []
    for arm in results.arms:
        start, final = results.start(arm), results.final(arm)
        rows.append(
            {
                "variant": results.label(arm),
                "pretrained": results.estimate(start),
                "fine-tuned": results.estimate(final),
                "paired change": results.difference(final, start),
                "audit CV": mean_of_finite(results.cv(arm.checkpoint)).within(0, float("inf")),
                "failed": f"{len(results.failures(arm))} of {len(final)}",
            }
        )
    if not rows:
        step = results.last_step(None)
        values = results.at(None, step)
        rows = [
            {
                "pretrained": results.estimate(values),
                "audit CV": mean_of_finite(results.cv(step)).within(0, float("inf")),
                "failed": f"{len(results.failures(None))} of {len(values)}",
            }
        ]
    note = interval_note(len(results.seeds))
    if any(not row["failed"].startswith("0 ") for row in rows):
        note += " Failed lanes (NaN, or Q far out of range) are counted in the means."
    styles = {
        "pretrained": results.style,
        "fine-tuned": results.style,
        "paired change": f"+{results.style}",
        "audit CV": ".3f",
    }
    return Sheet("summary", results.metric.capitalize(), rows, note, styles, results.definition)


def _marked(results: Results, arm: Arm | None, values: dict[int, float], seed: int) -> str:
    value = format(values[seed], results.style) if seed in values else "unfinished"
    return f"{value} {results.failures(arm).get(seed, '')}".strip()


def each_seed(results: Results) -> Sheet:
    """Seeds down and arms across; with many arms, the other way round."""
    steps = sorted({arm.checkpoint for arm in results.arms}) or [results.last_step(None)]
    columns: dict[str, list[object]] = {}
    for step in steps:
        suffix = f" at {step:,}" if len(steps) > 1 else ""
        before, cv = results.at(None, step), results.cv(step)
        columns[f"pretrained{suffix}"] = [
            _marked(results, None, before, seed) for seed in results.seeds
        ]
        columns[f"audit CV{suffix}"] = [
            f"{cv[seed]:.3f}" if seed in cv else "" for seed in results.seeds
        ]
    for arm in results.arms:
        final, start = results.final(arm), results.start(arm)
        name = results.label(arm) if len(results.arms) > 1 else "fine-tuned"
        columns[name] = [_marked(results, arm, final, seed) for seed in results.seeds]
        if len(results.arms) == 1:
            both = final.keys() & start.keys()
            columns["change"] = [
                f"{final[s] - start[s]:+{results.style}}" if s in both else ""
                for s in results.seeds
            ]
    if len(columns) > _ARM_COLUMNS + 2:
        rows = [
            {
                "variant": name,
                f"seeds {results.seeds[0]} to {results.seeds[-1]}": ", ".join(map(str, cells)),
            }
            for name, cells in columns.items()
        ]
    else:
        rows = [
            dict(zip(["seed", *columns], cells, strict=True))
            for cells in zip(results.seeds, *columns.values(), strict=True)
        ]
    return Sheet("each-seed", f"Each seed's {results.metric}", rows, definition=results.definition)
