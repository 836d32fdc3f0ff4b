"""Figures over training steps: learning curves, and the offline share."""

import collections
import functools
from collections.abc import Callable, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fastfocus.reporting import statistics
from fastfocus.reporting.results import Curves, Results
from fastfocus.reporting.sheet import over_seeds
from fastfocus.reporting.statistics import Sample
from fastfocus.reporting.style import (
    METRIC_NAMES,
    MOST_LINES,
    THIN_LINES,
    Look,
    band,
    label_rows,
    legend,
    panels,
    step_axis,
    step_text,
    styled,
)
from fastfocus.runs.lane import Lane, Variant

_RATIO_POINTS = 20
_MOST_PANELS = 23
# By the panel's title, then by the line's label.
Facets = dict[str, dict[str, Variant]]


def facets(results: Results, variants: Sequence[Variant]) -> Facets:
    """One line for each value of what varies most, and a panel for each setting of the rest.

    Lines past the colours in their four styles, and panels past a page's worth, are left out.
    """
    counts = {
        name: len({getattr(variant, name) for variant in variants}) for name in Variant._fields
    }
    line = max(("pool", "mixing", "sweep"), key=counts.__getitem__)
    line = line if counts[line] > 1 else "checkpoint" if counts["checkpoint"] > 1 else "mixing"

    def words(variant: Variant, name: str) -> str:
        value = getattr(variant, name)
        if name == "checkpoint":
            return f"from {step_text(value) if isinstance(value, int) else value}"
        return f"pool {value}" if name == "pool" else value or "not swept"

    found: Facets = collections.defaultdict(dict)
    for variant in variants:
        title = ", ".join(
            words(variant, name) for name in Variant._fields if name != line and counts[name] > 1
        )
        if (title in found or len(found) < _MOST_PANELS) and len(found[title]) < MOST_LINES:
            found[title][words(variant, line)] = variant
    return found


def _heading(results: Results, groups: Facets, variants: int) -> str:
    drawn = [variant for lines in groups.values() for variant in lines.values()]
    counts = {len(results.curves(variant)) for variant in (None, *drawn)} - {0}
    left_out = f"; {len(drawn)} of {variants:,} variants" * (len(drawn) < variants)
    return over_seeds(counts or {1}, "mean and 95% interval") + left_out


def _smoothed(curve: dict[int, Sample], window: int) -> dict[int, Sample]:
    values = list(curve.values())
    return {
        step: Sample.mean_of(values[max(at + 1 - window, 0) : at + 1]) if window > 1 else values[at]
        for at, step in enumerate(curve)
    }


def draw(
    axes: Axes,
    curves: Curves,
    estimate: Callable[..., statistics.Estimate],
    alone: bool,
    look: Look,
    label: str | None,
) -> None:
    if alone and len(curves) > 1:
        for curve in list(curves.values())[:THIN_LINES]:
            axes.plot(
                list(curve),
                [each.value for each in curve.values()],
                color=look.colour,
                alpha=0.2,
                linewidth=0.5,
            )
    steps = sorted({step for curve in curves.values() for step in curve})
    points = [estimate([own[step] for own in curves.values() if step in own]) for step in steps]
    band(axes, steps, points, look, label=label)


def _draw_facets(
    axes: Sequence[Axes],
    groups: Facets,
    curves: Callable[[Variant], Curves],
    estimate: Callable[..., statistics.Estimate],
    look_of: Callable[[Variant], Look | None],
) -> None:
    """With several panels a line's label stands for several methods, and so has its own look."""
    labels = list(dict.fromkeys(label for lines in groups.values() for label in lines))
    for panel, (title, lines) in zip(axes, groups.items(), strict=True):
        for label, variant in lines.items():
            look = (len(groups) == 1 and look_of(variant)) or Look.of(labels.index(label))
            draw(panel, curves(variant), estimate, len(lines) == 1, look, label)
        panel.set_title(title or "Fine-tuning")
        step_axis(panel, "Online steps")


def from_the_start(results: Results, smooth: int, variant: Variant | None) -> Curves:
    """A fine-tuning curve begins with the evaluation of its checkpoint."""
    start = results.start(variant) if variant else {}
    return {
        seed: _smoothed(({0: start[seed]} if seed in start else {}) | curve, smooth)
        for seed, curve in results.curves(variant).items()
    }


@styled
def of_run(each: Sequence[Results], smooth: int = 1) -> Figure:
    """The `overview`. With --offline.sweep, a line for each value and a panel for each variant."""
    first = each[0]
    if len(each) == 1:
        return overview(first, smooth)
    variants = [*[None] * (not first.only_chosen_checkpoints), *first.variants[:_MOST_PANELS]]
    figure, axes = panels(len(variants), sharey=True)
    for panel, variant in zip(axes, variants, strict=True):
        for number, results in enumerate(each[:MOST_LINES]):
            look = (len(variants) <= 2 and results.looks.get(variants[-1])) or Look.of(number)
            own = from_the_start(results, smooth, variant)
            draw(
                panel,
                own,
                results.measure.estimate,
                False,
                look,
                results.offline_sweep or "not swept",
            )
        panel.set_title(f"Fine-tuning: {first.label(variant)}" if variant else "Pretraining")
        step_axis(panel, "Online steps" if variant else "Offline updates")
    label_rows(axes, METRIC_NAMES[first.metric])
    over = over_seeds({len(results.seeds) for results in each}, "mean and 95% interval")
    left_out = f"; {MOST_LINES} of {len(each):,} values" * (len(each) > MOST_LINES)
    figure.suptitle(f"{first.manifest.task.name}: {over}{left_out}", fontsize=9)
    legend(figure, axes)
    return figure


@styled
def overview(results: Results, smooth: int = 1) -> Figure:
    """Pretraining, then each variant. `smooth` averages that many evaluations."""
    groups = facets(results, results.variants)
    pretraining = int(not results.only_chosen_checkpoints)
    figure, axes = panels(pretraining + len(groups), sharey=True)

    curves = functools.partial(from_the_start, results, smooth)
    if pretraining:
        draw(axes[0], curves(None), results.measure.estimate, True, Look("#444444"), None)
        axes[0].set_title("Pretraining")
        axes[0].set_xlim(0, 1.04 * max([1, *(max(own) for own in results.curves(None).values())]))
        step_axis(axes[0], "Offline updates")
    _draw_facets(axes[pretraining:], groups, curves, results.measure.estimate, results.looks.get)
    label_rows(axes, METRIC_NAMES[results.metric])
    if results.metric == "success":
        axes[0].set_ylim(-0.03, 1.03)
    over = _heading(results, groups, len(results.variants))
    figure.suptitle(f"{results.manifest.task.name}: {over}", fontsize=9)
    legend(figure, axes)
    return figure


def ratio_curves(results: Results) -> dict[Variant, Curves]:
    """Each lane's mean offline share in equal stretches of time, for the rules that vary it."""
    pulls: dict[Lane, list[tuple[int, float]]] = collections.defaultdict(list)
    for row in results.rows("mixing"):
        if row["mixing"].partition(":")[0] not in ("none", "fixed"):
            pulls[Lane.of(row)].append((row["step"], row["share"]))
    online = results.config.online
    edges = np.unique(
        np.linspace(online.warmup, online.steps, _RATIO_POINTS + 1).round().astype(int)
    )
    found: dict[Variant, Curves] = collections.defaultdict(dict)
    for lane, own in pulls.items():
        steps, shares = np.transpose(own)
        steps = np.r_[online.warmup, steps]
        reached = edges[edges <= steps[-1]]
        total = np.interp(reached, steps, np.r_[0, np.cumsum(shares * np.diff(steps))])
        found[lane.variant][lane.seed] = dict(
            zip(reached[1:].tolist(), map(Sample, np.diff(total) / np.diff(reached)), strict=True)
        )
    return {variant: found[variant] for variant in results.variants if variant in found}


@styled
def ratios(results: Results, curves: dict[Variant, Curves]) -> Figure:
    groups = facets(results, list(curves))
    figure, axes = panels(len(groups), sharey=True)
    _draw_facets(
        axes,
        groups,
        curves.__getitem__,
        lambda samples: statistics.over_seeds(samples, is_rate=True),
        results.looks.get,
    )
    label_rows(axes, "Offline share of the batch")
    axes[0].set_ylim(bottom=0)
    figure.suptitle(_heading(results, groups, len(curves)), fontsize=9)
    legend(figure, axes)
    return figure
