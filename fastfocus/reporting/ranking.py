"""Whether the audit's ranking means anything: what makes it, and how sure it is."""

import collections
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fastfocus.focus.footprints import INCONSISTENCY_WEIGHT
from fastfocus.reporting.pool_gains import Gains, cv_and_gain
from fastfocus.reporting.results import Results, mean_of_finite
from fastfocus.reporting.sheet import INTERVAL_NOTE, Sheet
from fastfocus.reporting.statistics import Z
from fastfocus.reporting.style import MOST_LINES, Look, band, legend, panels, step_axis, styled


class Checkpoint(NamedTuple):
    # The footprint's two terms, as means over the heads.
    gap: float
    inconsistency: float
    # From the last score inside the pool `low` to the first outside it, in percent of the former.
    margin: float
    # Its standard error, from the calibration rows. NaN in a run that did not record it.
    error: float


def checkpoints(results: Results) -> dict[int, list[Checkpoint]]:
    """By step, those of the seeds that have a ranking."""
    errors = {(x["seed"], x["step"], x["head"]): x["margin_error"] for x in results.rows("audit")}
    found, size = collections.defaultdict(list), results.config.pool_size
    for (seed, step), audit in results.audits.items():
        if audit.top_head is None:
            continue
        margin = error = np.nan
        inside, *outside = np.argsort(audit.score, kind="stable")[size - 1 :]
        if outside and (score := audit.score[inside]) > 0:
            margin = 100 * (audit.score[outside[0]] / score - 1)
            error = 100 * np.array(errors[seed, step, inside], float) / score
        terms = audit.gap.mean(), INCONSISTENCY_WEIGHT * audit.inconsistency.mean()
        found[step].append(Checkpoint(*map(float, (*terms, margin, error))))
    return dict(sorted(found.items()))


def table(results: Results, found: dict[int, list[Checkpoint]]) -> Sheet:
    rows = []
    for step, own in found.items():
        gap, inconsistency, margin, error = np.transpose(own)
        known = np.isfinite(error).sum()
        rows.append(
            {
                "step": step,
                "gap": mean_of_finite(gap).within(0, np.inf),
                "0.1 x inconsistency": mean_of_finite(inconsistency).within(0, np.inf),
                "margin, %": mean_of_finite(margin).within(0, np.inf),
                "its error, %": mean_of_finite(error).value,
                "seeds with a clear edge": f"{(margin > Z * error).sum()} of {known}"
                if known
                else "",
            }
        )
    note = (
        "A footprint is the sum of the first two columns. If the second is the larger, heads are "
        "ranked more by their noise than by their pessimism. The margin is from the last score in "
        f"a `low` pool of {results.config.pool_size} to the first outside it, and its error is the "
        f"calibration rows'. A clear edge has a margin of over 1.96 errors. {INTERVAL_NOTE}"
    )
    styles = dict.fromkeys(("gap", "0.1 x inconsistency"), ".3g")
    return Sheet("ranking", "What the ranking rests on", rows, note, styles, results.definition)


def _draw_terms(axes: Axes, found: dict[int, list[Checkpoint]]) -> None:
    looks = {"gap": Look("black"), "0.1 x inconsistency": Look("#999999", "s", "--")}
    for index, (name, look) in enumerate(looks.items()):
        means = [mean_of_finite(each[index] for each in own) for own in found.values()]
        band(axes, list(found), means, look, label=name)
    step_axis(axes, "Checkpoint (offline updates)", ticks=3)
    axes.set(ylabel="The footprint's terms", ylim=(0, None))


def _draw_margins(axes: Axes, margins: np.ndarray, errors: np.ndarray) -> None:
    axes.plot(errors, margins, "o", color="#6b7480", markersize=3, alpha=0.7)
    axes.axline(
        (0, 0), slope=Z, color="black", linestyle=":", linewidth=1, label="clear edge above"
    )
    axes.set(xlabel="Sampling error (%)", ylabel="Margin at the pool's edge (%)")
    axes.set(xlim=(0, 1.1 * np.nanmax(errors) or 1), ylim=(0, None))


def _draw_gains(axes: Axes, found: Gains) -> None:
    axes.axhline(0, color="grey", linewidth=0.8)
    for number, (name, own) in enumerate(list(found.items())[:MOST_LINES]):
        colour, marker, _ = Look.of(number)
        points = np.concatenate(cv_and_gain(own)).T
        axes.plot(*points, marker, color=colour, markersize=3.5, alpha=0.8, label=f"pool {name}")
    axes.set(xlabel="CV of the footprints", ylabel="AUC minus that of pool all")
    axes.locator_params("x", nbins=4)


@styled
def figure(found: dict[int, list[Checkpoint]], gained: Gains) -> Figure:
    *_, margins, errors = np.concatenate(list(found.values())).T
    has_errors = bool(np.isfinite(errors).any())
    drawing, axes = panels(1 + has_errors + bool(gained), 3, (2.5, 2.3))
    _draw_terms(axes[0], found)
    if has_errors:
        _draw_margins(axes[1], margins, errors)
    if gained:
        _draw_gains(axes[-1], gained)
    legend(drawing, axes)
    return drawing
