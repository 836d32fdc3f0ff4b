"""Whether ROAD's bandit is choosing, worked out again from the pulls in mixing.csv."""

import collections
import dataclasses
from collections.abc import Sequence

import numpy as np
import scipy.special
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fastfocus.config import needs
from fastfocus.config.loading import settings_where
from fastfocus.config.settings import Road
from fastfocus.config.variants import at_point
from fastfocus.reporting import statistics
from fastfocus.reporting.comparisons import comparable
from fastfocus.reporting.results import Results, mean_of_finite
from fastfocus.reporting.sheet import INTERVAL_NOTE, Sheet
from fastfocus.reporting.style import THIN_LINES, Look, band, legend, panels, step_axis, styled
from fastfocus.runs.lane import Lane, Variant

DRAWN = 4
_POINTS = 12
UNIFORM = "acts as uniform"


@dataclasses.dataclass(frozen=True)
class History:
    """One lane's bandit, just after each of its pulls."""

    steps: np.ndarray
    # (pulls, arms), over the window. NaN for an arm that is absent from it.
    means: np.ndarray
    bonuses: np.ndarray
    # (arms,), of the whole run.
    counts: np.ndarray

    @classmethod
    def of(cls, pulls: Sequence[tuple[int, float, float | None]], road: Road) -> "History":
        """Each pull is a step, a ratio and a reward. This follows `replay.road.Bandit.choose`."""
        steps, ratios, rewards = np.array(pulls, float).T
        arms = np.unique(road.arms)
        pulled = np.abs(ratios[:, None] - arms).argmin(1)[:, None] == np.arange(len(arms))

        def in_window(values: np.ndarray) -> np.ndarray:
            total = np.cumsum(values, axis=0)
            return total - np.pad(total, [(min(road.window, len(total)), 0), (0, 0)])[: len(total)]

        counts = np.where(in_window(pulled), in_window(pulled), np.nan)
        scores = np.where(pulled, np.where(np.isfinite(rewards), rewards, np.nan)[:, None], 0)
        following = np.minimum(np.arange(len(steps)) + 2, road.window)[:, None]
        bonuses = np.sqrt(road.exploration * np.log(following) / counts)
        return cls(steps, in_window(scores) / counts, bonuses, pulled.sum(0))

    @property
    def spread(self) -> np.ndarray:
        """The best arm's mean score minus the worst's."""
        return np.ptp(self.means, axis=1)

    @property
    def bonus(self) -> np.ndarray:
        return self.bonuses.mean(1)

    @property
    def shares(self) -> np.ndarray:
        return self.counts / self.counts.sum()


def histories(results: Results) -> dict[Variant, list[History]]:
    variants, pulls = (
        [x for x in results.variants if x.mixing == "road"],
        collections.defaultdict(list),
    )
    for row in sorted(results.rows("mixing") if variants else (), key=lambda row: row["step"]):
        if row["mixing"] == "road":
            pulls[Lane.of(row)].append((row["step"], row["ratio"], row["reward"]))
    found = collections.defaultdict(list)
    for lane, own in pulls.items():
        # A sweep may also name settings of a learner that is not imported.
        point = " ".join(x for x in lane.sweep.split() if x.startswith("road."))
        found[lane.variant].append(History.of(own, at_point(results.config, point).road))
    return {x: found[x] for x in variants if x in found and len(found[x][0].counts) > 1}


def _distance_by_chance(pulls: int, arms: int) -> float:
    """The expected share of pulls that would have to move, had they been drawn uniformly."""
    counts = np.arange(pulls + 1)
    chances = np.diff(scipy.special.bdtr(counts, pulls, 1 / arms), prepend=0)
    return arms * float(chances @ np.abs(counts / pulls - 1 / arms)) / 2


def verdict(lanes: Sequence[History], arms: np.ndarray) -> str:
    """By a chi-squared test at 5%, of all the lanes' counts together."""
    counts = np.array([each.counts for each in lanes])
    expected = counts.mean(1, keepdims=True)
    if expected.mean() < 2:
        return "too few pulls to tell"
    statistic = ((counts - expected) ** 2 / expected).sum()
    if scipy.special.chdtrc(len(lanes) * (len(arms) - 1), statistic) > 0.05:
        return UNIFORM
    favourites = np.bincount(counts.argmax(1))
    return (
        f"chooses: {arms[favourites.argmax()]:g} most in {favourites.max()} of {len(lanes)} seeds"
    )


def _minus_uniform(results: Results, road: Variant) -> statistics.Estimate | None:
    """Lanes of `uniform` serve for every value of the bandit's own settings."""
    own = settings_where(results.config, lambda declared: declared.needs is needs.BANDIT)
    shared = " ".join(x for x in road.sweep.split() if x.partition("=")[0] not in own)
    for sweep in (road.sweep, shared):
        if comparable(results, road, uniform := road._replace(mixing="uniform", sweep=sweep)):
            return results.measure.difference(results.final(road), results.final(uniform))
    return None


def table(results: Results, found: dict[Variant, list[History]]) -> Sheet:
    arms, rows = np.unique(results.config.road.arms), []
    for variant, lanes in found.items():
        pulls = [int(each.counts.sum()) for each in lanes]
        distances = [np.abs(each.shares - 1 / len(arms)).sum() / 2 for each in lanes]
        rows.append(
            {
                "variant": results.label(variant),
                "verdict": verdict(lanes, arms),
                "pulls a lane": float(np.mean(pulls)),
                "spread": mean_of_finite(x.spread[-1] for x in lanes).within(0, np.inf),
                "bonus": mean_of_finite(x.bonus[-1] for x in lanes).value,
                "distance from uniform": statistics.mean(distances).within(0, 1),
                "by chance": float(np.mean([_distance_by_chance(x, len(arms)) for x in pulls])),
                "final minus uniform's": _minus_uniform(results, variant),
            }
        )
    note = (
        "Spread is the best arm's mean score minus the worst's, and bonus the arms' mean "
        "exploration bonus, both after the last pull. While the bonus is much the larger, the "
        "bandit takes the arms in turn; a lower road.exploration shrinks it. Distance is the share "
        "of pulls that would have to move to make them even, beside what a uniform draw gives. "
        f"{INTERVAL_NOTE}"
    )
    styles = {"pulls a lane": ".0f", "spread": ".3g", "bonus": ".3g"}
    styles["final minus uniform's"] = f"+{results.measure.style}"
    return Sheet("bandit", "Is ROAD choosing?", rows, note, styles)


def notice(sheet: Sheet) -> str | None:
    """For the top of a section, from its `table`."""
    idle = [row for row in sheet.rows if row["verdict"] == UNIFORM]
    if not idle:
        return None
    which = f" in {len(idle)} of its {len(sheet.rows)} variants" * (len(sheet.rows) > 1)
    return (
        f"ROAD acts as `uniform`{which}: its pulls are no less even than a uniform draw's. The "
        f"arms' scores differ by {idle[0]['spread'].value:.2g}, beside an exploration bonus of "
        f"{idle[0]['bonus']:.2g}."
    )


def _over_time(
    axes: Axes, lanes: Sequence[History], values: list[np.ndarray], look: Look, label: str
) -> None:
    """The mean over seeds of each one's latest value."""
    steps = np.linspace(0, max(each.steps[-1] for each in lanes), _POINTS + 1)[1:]
    latest = [
        np.r_[np.nan, own][np.searchsorted(each.steps, steps, "right")]
        for each, own in zip(lanes, values, strict=True)
    ]
    points = [mean_of_finite(at_step)._replace(low=np.nan) for at_step in np.transpose(latest)]
    band(axes, steps.tolist(), points, look, label=label)
    step_axis(axes, "Online steps", ticks=3)


@styled
def figure(results: Results, found: dict[Variant, list[History]]) -> Figure:
    drawn, arms = list(found.items())[:DRAWN], np.unique(results.config.road.arms)
    drawing, axes = panels(3 * len(drawn), 3, (2.5, 2.1))
    for row, (variant, lanes) in enumerate(drawn):
        scores, sizes, pulls = axes[3 * row : 3 * row + 3]
        for number, arm in list(enumerate(arms))[:: -(-len(arms) // 10)]:
            means = [each.means[:, number] for each in lanes]
            _over_time(scores, lanes, means, Look.of(number), f"arm {arm:g}")
        scores.set(ylabel="Arm's mean score", title=results.label(variant) * (len(found) > 1))
        positive = all(x.spread[-1] > 0 and x.bonus[-1] > 0 for x in lanes)
        sizes.set(ylabel="Spread and bonus", yscale="log" if positive else "linear")
        _over_time(
            sizes, lanes, [x.spread for x in lanes], Look("black", "o"), "spread between arms"
        )
        _over_time(
            sizes, lanes, [x.bonus for x in lanes], Look("#999999", "s", "--"), "exploration bonus"
        )
        shares = np.array([each.shares for each in lanes])
        pulls.plot(arms, shares[:THIN_LINES].T, ".-", color="#6b7480", linewidth=0.7, alpha=0.4)
        pulls.axhline(1 / len(arms), color="black", linestyle=":", label="uniform")
        pulls.set(
            xlabel="Arm (offline share)",
            ylabel="Share of a lane's pulls",
            ylim=(0, 1.1 * max(shares.max(), 2 / len(arms))),
        )
    legend(drawing, axes)
    return drawing
