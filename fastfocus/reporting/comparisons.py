"""Tables that compare ways of fine-tuning: FOCUS's Table 2, and ROAD's Table 1."""

import collections

import numpy as np

from fastfocus.reporting import statistics
from fastfocus.reporting.results import Results, mean_of_finite
from fastfocus.reporting.sheet import INTERVAL_NOTE, Sheet
from fastfocus.reporting.statistics import Sample
from fastfocus.runs.lane import Arm
from fastfocus.runs.tables import Row


def transfers(results: Results, arm: Arm, burn_in: int) -> dict[str, dict[int, Sample]]:
    """Table 2's metrics by name, then by seed, for the seeds that reached the arm's last step."""
    curves, last, every = (
        results.curves(arm),
        results.last_step(arm),
        results.config.online.eval_every,
    )
    # Not the ends of shorter runs, which only some lanes may have.
    steps = {*range(every, last, every), last}
    found = {
        seed: statistics.transfer({at: x for at, x in curves[seed].items() if at in steps}, burn_in)
        for seed in results.final(arm)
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
    for arm in results.arms:
        metrics = {name: list(x.values()) for name, x in transfers(results, arm, burn_in).items()}
        cv = results.cv(arm.checkpoint)
        rows.append(
            {
                "variant": results.label(arm),
                "CV": mean_of_finite(cv[seed] for seed in results.final(arm) if seed in cv).value,
                **{name: measure.estimate(samples) for name, samples in metrics.items()},
                "Final IQM": measure.estimate(metrics["Final"], statistics.interquartile_mean),
                "at step": results.last_step(arm),
                "seeds": len(metrics["Final"]),
                "failed": len(results.failures(arm)),
                "unfinished": results.unfinished(arm),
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


def _comparable(results: Results, arm: Arm, other: Arm) -> bool:
    """Two arms are compared only at one step."""
    return arm != other and results.last_step(arm) == results.last_step(other) > 0


def _pairs(results: Results, arm: Arm, other: Arm) -> int:
    return len(results.final(arm).keys() & results.final(other).keys())


def against_all(results: Results, burn_in: int) -> Sheet | None:
    rows: list[Row] = []
    for arm in results.arms:
        if _comparable(results, arm, baseline := arm._replace(pool="all")):
            own, theirs = (transfers(results, each, burn_in) for each in (arm, baseline))
            changes = {name: results.measure.difference(own[name], theirs[name]) for name in own}
            counts = {"at step": results.last_step(arm), "pairs": _pairs(results, arm, baseline)}
            rows.append({"variant": results.label(arm), **changes, **counts})
    if not rows:
        return None
    note = f"{INTERVAL_NOTE} Not corrected for the number of comparisons."
    styles = dict.fromkeys(rows[0], f"+{results.measure.style}")
    title = "Each pool minus the pool `all`, paired by seed"
    return Sheet("paired", title, rows, note, styles, results.definition)


def _mixing_rows(results: Results, road: Arm, rivals: list[Arm]) -> list[Row]:
    measure, finals = results.measure, {arm: results.final(arm) for arm in rivals}
    means = {
        arm: round(float(np.mean([each.value for each in finals[arm].values()])), 9)
        for arm in rivals
        if arm.mixing.partition(":")[0] in ("none", "fixed") and _comparable(results, arm, road)
    }
    best, rows = max(means.values(), default=None), []
    for arm in rivals:
        compared = _comparable(results, arm, road)
        rows.append(
            {
                "rule": results.label(arm),
                "final": measure.estimate(list(finals[arm].values())),
                "ROAD minus this": measure.difference(finals[road], finals[arm])
                if compared
                else None,
                "at step": results.last_step(arm),
                "seeds": len(finals[arm]),
                "pairs": _pairs(results, arm, road) if compared else None,
                "note": "best fixed ratio" if arm in means and means[arm] == best else "",
            }
        )
    return rows


def mixing_table(results: Results) -> Sheet | None:
    """For each setting in which ROAD ran beside other rules."""
    settings = collections.defaultdict(list)
    for arm in results.arms:
        settings[arm._replace(mixing="road")].append(arm)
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
