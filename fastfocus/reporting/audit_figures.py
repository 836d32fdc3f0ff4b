"""FOCUS's Figure 1, and paired differences between pools."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from fastfocus.focus.footprints import NO_SIGNAL, STRONG
from fastfocus.reporting.results import Results, mean_of_finite
from fastfocus.reporting.sheet import Sheet
from fastfocus.reporting.style import (
    COLOURS,
    METRIC_NAMES,
    THIN_LINES,
    Look,
    band,
    panels,
    step_axis,
    step_text,
    styled,
)

HEAT_MAPS = 32
DIFFERENCES = 60


@styled
def heterogeneity(results: Results) -> Figure:
    steps = sorted({step for _, step in results.audits})
    figure, (left, right) = panels(2, sharex=True)
    cvs, scores = [results.cv(step) for step in steps], [results.at(None, step) for step in steps]
    means = [{seed: sample.value for seed, sample in each.items()} for each in scores]
    for axes, values, colour in ((left, cvs, COLOURS[1]), (right, means, COLOURS[0])):
        for seed in results.seeds[:THIN_LINES]:
            own = [each.get(seed, np.nan) for each in values]
            axes.plot(steps, own, ".-", color=colour, alpha=0.2, linewidth=0.5, markersize=3)
        step_axis(axes, "Checkpoint (offline updates)")
    band(left, steps, [mean_of_finite(each.values()).within(0, np.inf) for each in cvs], Look.of(1))
    band(
        right, steps, [results.measure.estimate(list(each.values())) for each in scores], Look.of(0)
    )
    for level, name in ((NO_SIGNAL, " no signal\n below"), (STRONG, " strong\n above")):
        left.axhline(level, color="grey", linestyle=":", linewidth=0.8)
        left.text(
            1,
            level,
            name,
            transform=left.get_yaxis_transform(),
            ha="left",
            va="center",
            color="grey",
            size=7,
        )
    left.set(
        ylabel=f"CV of the footprints ({results.definition})", ylim=(0, 1.08 * left.get_ylim()[1])
    )
    right.set_ylabel(METRIC_NAMES[results.metric])
    if results.metric == "success":
        right.set_ylim(-0.03, 1.03)
    return figure


@styled
def heat_maps(results: Results) -> Figure:
    """One for each of the first seeds, since a head's number means nothing across seeds."""
    steps = sorted({step for _, step in results.audits})
    seeds = sorted({seed for seed, _ in results.audits})[:HEAT_MAPS]
    missing = np.full(results.config.heads, np.nan)
    audits = [[results.audits.get((seed, step)) for step in steps] for seed in seeds]
    grids = np.array([[each.footprint if each else missing for each in own] for own in audits])
    grids = np.ma.masked_invalid(grids)
    width = float(np.clip(0.5 + 0.2 * len(steps), 1.0, 7))
    figure, axes = panels(len(seeds), max(int(9 // width), 1), (width, 1.9), sharey=True)
    ticks = range(0, len(steps), -(-len(steps) // 10))
    for panel, seed, grid, own in zip(axes, seeds, grids, audits, strict=True):
        image = panel.imshow(
            grid.T, aspect="auto", origin="lower", vmin=grids.min(), vmax=grids.max()
        )
        tops = [each.top_head if each else None for each in own]
        panel.plot(
            np.array(tops, float),
            "o",
            color="white",
            markeredgecolor="black",
            markersize=4,
            markeredgewidth=0.5,
        )
        panel.set_xticks(ticks, [step_text(steps[tick]) for tick in ticks], rotation=90, size=7)
        panel.yaxis.set_major_locator(MaxNLocator(5, integer=True))
        panel.set_title(f"seed {seed}")
    figure.colorbar(image, ax=axes, label=f"Footprint ({results.definition})", aspect=30)
    figure.supxlabel("Checkpoint (offline updates)", size=9)
    figure.supylabel("Critic head", size=9)
    return figure


@styled
def differences(sheet: Sheet) -> Figure:
    """Of the first rows of the table of paired differences against `all`."""
    rows = sheet.rows[:DIFFERENCES]
    labels = [row["variant"] for row in rows]
    figure, axes = panels(2, size=(3.6, 0.6 + 0.25 * len(labels)), sharey=True)
    for panel, name in zip(axes, ("AUC", "Final"), strict=True):
        value, low, high = np.transpose([row[name] for row in rows])
        panel.axvline(0, color="grey", linewidth=0.8)
        panel.hlines(range(len(labels)), low, high, color=COLOURS[0])
        panel.plot(value, range(len(labels)), "o", color=COLOURS[0], markersize=4)
        panel.set_xlabel(f"{name}, minus that of pool all")
    axes[0].set_yticks(range(len(labels)), labels)
    axes[0].set_ylim(len(labels) - 0.5, -0.5)
    return figure
