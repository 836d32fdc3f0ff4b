"""Tables that compare ways of fine-tuning: FOCUS's Table 2, and ROAD's Table 1."""

import collections
from collections.abc import Iterator

import numpy as np

from fastfocus.reporting import statistics
from fastfocus.reporting.results import Results, mean_of_finite
from fastfocus.reporting.sheet import INTERVAL_NOTE, Sheet
from fastfocus.reporting.statistics import Sample
from fastfocus.runs.lane import Variant
from fastfocus.runs.tables import Row

# The pools that the others are compared with.
CONTROLS = ("all", "random")


def transfers(results: Results, variant: Variant, burn_in: int) -> dict[str, dict[int, Sample]]:
    """Table 2's metrics by name, then by seed, for the seeds that reached the last step."""
    curves, last, every = (
        results.curves(variant),
        results.last_step(variant),
        results.config.online.eval_every,
    )
    # Not the ends of shorter runs, which only some lanes may have.
    steps = {*range(every, last, every), last}
    found = {
        seed: statistics.transfer({at: x for at, x in curves[seed].items() if at in steps}, burn_in)
        for seed in results.final(variant)
    }
    names = {"auc": "AUC", "std": "Std", "high": "Frac ≥ 0.9", "final": "Final"}
    if not results.measure.is_rate:
        del names["high"]
    return {
        title: {seed: getattr(each, name) for seed, each in found.items()}
        for name, title in names.items()
    }


def transfer_table(results: Results, burn_in: int) -> Sheet | None:
    rows: list[Row] = []
    measure = results.measure
    for variant in results.variants:
        metrics = {
            name: list(x.values()) for name, x in transfers(results, variant, burn_in).items()
        }
        cv = results.start_cv(variant)
        rows.append(
            {
                "variant": results.label(variant),
                "CV": mean_of_finite(
                    cv[seed] for seed in results.final(variant) if seed in cv
                ).value,
                **{
                    name: measure.estimate(own)
                    if name in ("AUC", "Final")
                    else statistics.over_seeds(own, measure.is_rate)
                    for name, own in metrics.items()
                },
                "Final IQM": statistics.over_seeds(
                    metrics["Final"], measure.is_rate, statistics.interquartile_mean
                ),
                "at step": results.last_step(variant),
                "seeds": len(metrics["Final"]),
                "failed": len(results.failures(variant)),
                "unfinished": results.unfinished(variant),
            }
        )
    note = (
        f"{INTERVAL_NOTE} AUC is the mean of a lane's evaluations from step "
        f"{burn_in:,} on, and Std their standard deviation. IQM is the mean of the middle half of "
        "the seeds, with Yuen's interval. Failed lanes are included."
    )
    styles = dict.fromkeys(("AUC", "Std", "Final", "Final IQM"), measure.style) | {"CV": ".3f"}
    title = "Online transfer (FOCUS's Table 2)"
    return Sheet("transfer", title, rows, note, styles, results.definition) if rows else None


def comparable(results: Results, variant: Variant, other: Variant) -> bool:
    """Two variants are compared only at one step."""
    return variant != other and results.last_step(variant) == results.last_step(other) > 0


def with_controls(results: Results, control: str) -> Iterator[tuple[Variant, Variant]]:
    """Each variant, and the same with the pool `control`. `all` is itself only ever a control."""
    for variant in results.variants:
        other = variant._replace(pool=control)
        if variant.pool != "all" and comparable(results, variant, other):
            yield variant, other


def _pairs(results: Results, variant: Variant, other: Variant) -> int:
    return len(results.final(variant).keys() & results.final(other).keys())


def against(results: Results, control: str, burn_in: int) -> Sheet | None:
    rows: list[Row] = []
    for variant, other in with_controls(results, control):
        own, theirs = (transfers(results, each, burn_in) for each in (variant, other))
        changes = {name: results.measure.difference(own[name], theirs[name]) for name in own}
        counts = {"at step": results.last_step(variant), "pairs": _pairs(results, variant, other)}
        rows.append({"variant": results.label(variant), **changes, **counts})
    if not rows:
        return None
    note = f"{INTERVAL_NOTE} Not corrected for the number of comparisons."
    styles = dict.fromkeys(rows[0], f"+{results.measure.style}")
    title = f"Each pool minus the pool `{control}`, paired by seed"
    return Sheet(
        "paired" if control == "all" else f"paired-{control}",
        title,
        rows,
        note,
        styles,
        results.definition,
    )


def _mixing_rows(results: Results, road: Variant, rivals: list[Variant]) -> list[Row]:
    measure, finals = results.measure, {variant: results.final(variant) for variant in rivals}
    means = {
        variant: round(float(np.mean([each.value for each in finals[variant].values()])), 9)
        for variant in rivals
        if variant.mixing.partition(":")[0] in ("none", "fixed")
        and comparable(results, variant, road)
    }
    best, rows = max(means.values(), default=None), []
    for variant in rivals:
        compared = comparable(results, variant, road)
        rows.append(
            {
                "rule": results.label(variant),
                "final": measure.estimate(list(finals[variant].values())),
                "ROAD minus this": measure.difference(finals[road], finals[variant])
                if compared
                else None,
                "at step": results.last_step(variant),
                "seeds": len(finals[variant]),
                "pairs": _pairs(results, variant, road) if compared else None,
                "note": "best fixed ratio" if variant in means and means[variant] == best else "",
            }
        )
    return rows


def mixing_table(results: Results) -> Sheet | None:
    """For each setting in which ROAD ran beside other rules."""
    settings = collections.defaultdict(list)
    for variant in results.variants:
        settings[variant._replace(mixing="road")].append(variant)
    rows = [
        row
        for road, rivals in settings.items()
        if road in rivals and len(rivals) > 1
        for row in _mixing_rows(results, road, rivals)
    ]
    note = (
        f"{INTERVAL_NOTE} Differences are paired by seed, between rules that have reached the same "
        "step. The best fixed ratio is chosen on these same seeds, which flatters it."
    )
    styles = {"final": results.measure.style, "ROAD minus this": f"+{results.measure.style}"}
    return Sheet("mixing", "Mixing rules (ROAD's Table 1)", rows, note, styles) if rows else None
