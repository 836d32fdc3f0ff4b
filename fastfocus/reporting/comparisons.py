"""Tables that compare ways of fine-tuning: FOCUS's Table 2, and ROAD's Table 1."""

import numpy as np

from fastfocus.reporting import statistics
from fastfocus.reporting.results import Results, mean_of_finite
from fastfocus.reporting.sheet import Sheet, interval_note
from fastfocus.runs.lane import Arm
from fastfocus.runs.tables import Row


def transfers(results: Results, arm: Arm, burn_in: int) -> dict[str, dict[int, float]]:
    """Table 2's metrics by name, then by seed, for the seeds that reached the arm's last step."""
    curves = results.curves(arm)
    found = {
        seed: statistics.transfer(list(curves[seed]), list(curves[seed].values()), burn_in)
        for seed in results.final(arm)
    }
    names = {"auc": "AUC", "std": "Std", "high": "Frac ≥ 0.9", "final": "Final"}
    if results.metric != "success":
        del names["high"]
    return {
        title: {seed: getattr(each, name) for seed, each in found.items()}
        for name, title in names.items()
    }


def transfer_table(results: Results, burn_in: int) -> Sheet | None:
    rows: list[Row] = []
    for arm in results.arms:
        metrics = transfers(results, arm, burn_in)
        planned = sum(lane.phase == "online" and lane.arm == arm for lane in results.lanes)
        rows.append(
            {
                "variant": results.label(arm),
                "CV": mean_of_finite(results.cv(arm.checkpoint)).value,
                **{name: results.estimate(values) for name, values in metrics.items()},
                "Final IQM": results.estimate(metrics["Final"], statistics.interquartile_mean),
                "at step": results.last_step(arm),
                "seeds": len(metrics["Final"]),
                "failed": len(results.failures(arm)),
                "unfinished": planned - len(results.at(arm, results.config.online.steps)),
            }
        )
    note = (
        f"{interval_note(len(results.seeds))} AUC is the mean of a lane's evaluations from step "
        f"{burn_in:,} on, and Std their standard deviation. IQM is the mean of the middle half of "
        "the seeds, with Yuen's interval. Failed lanes are included."
    )
    styles = dict.fromkeys(("AUC", "Std", "Final", "Final IQM"), results.style) | {"CV": ".3f"}
    title = "Online transfer (FOCUS's Table 2)"
    return Sheet("transfer", title, rows, note, styles, results.definition) if rows else None


def against_all(results: Results, burn_in: int) -> Sheet | None:
    rows: list[Row] = []
    for arm in results.arms:
        baseline = arm._replace(pool="all")
        if (
            arm != baseline
            and baseline in results.arms
            and results.last_step(arm) == results.last_step(baseline)
        ):
            own, theirs = (transfers(results, each, burn_in) for each in (arm, baseline))
            changes = {name: results.difference(own[name], theirs[name]) for name in own}
            pairs = len(own["Final"].keys() & theirs["Final"].keys())
            rows.append({"variant": results.label(arm), **changes, "pairs": pairs})
    if not rows:
        return None
    note = f"{interval_note(len(results.seeds))} Not corrected for the number of comparisons."
    styles = dict.fromkeys(rows[0], f"+{results.style}")
    title = "Each pool minus the pool `all`, paired by seed"
    return Sheet("paired", title, rows, note, styles, results.definition)


def mixing_table(results: Results) -> Sheet | None:
    """For each setting in which ROAD ran beside other rules."""
    rows: list[Row] = []
    for road in (arm for arm in results.arms if arm.mixing == "road"):
        rivals = [arm for arm in results.arms if arm._replace(mixing="road") == road]
        finals = {arm: results.at(arm, results.last_step(road)) for arm in rivals}
        fixed = [
            arm
            for arm in rivals
            if arm.mixing.partition(":")[0] in ("none", "fixed") and finals[arm]
        ]
        means = {arm: round(float(np.mean(list(finals[arm].values()))), 9) for arm in fixed}
        rows += [
            {
                "rule": results.label(arm),
                "final": results.estimate(finals[arm]),
                "ROAD minus this": None
                if arm == road
                else results.difference(finals[road], finals[arm]),
                "note": "best fixed ratio"
                if arm in means and means[arm] == max(means.values())
                else "",
            }
            for arm in rivals
            if len(rivals) > 1
        ]
    note = (
        f"{interval_note(len(results.seeds))} Differences are paired by seed. The best fixed ratio "
        "is chosen on these same seeds, which flatters it."
    )
    styles = {"final": results.style, "ROAD minus this": f"+{results.style}"}
    return Sheet("mixing", "Mixing rules (ROAD's Table 1)", rows, note, styles) if rows else None
