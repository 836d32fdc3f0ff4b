"""Why a seed failed: what each lane logged over time, with the lanes that failed marked."""

import collections
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from fastfocus.reporting.results import Results, variant_of
from fastfocus.reporting.sheet import Sheet
from fastfocus.reporting.style import Look, Picture, legend, panels, step_axis, styled
from fastfocus.runs.lane import Lane
from fastfocus.runs.tables import Row

_TITLES = {
    "q": "Q of the batch",
    "td_loss": "TD loss",
    "actor_loss": "Actor loss",
    "value_loss": "Value loss",
    "entropy": "Entropy",
    "temperature": "Temperature",
    "gap": "Penalty (the gap)",
    "multiplier": "Penalty's multiplier",
    "training_success": "Training success",
    "training_return": "Training return",
}
_STATES = {"nan": "turned NaN", "diverged": "Q far out of range"}
_MOST_LANES = 256
_MOST_MARKED = 6
_EPISODE_POINTS = 12
_PREDICTED, _GOT = "#0072B2", "#B87A00"
# By lane: (points, 2) of steps and values.
Histories = dict[Lane, np.ndarray]


class _Mark(NamedTuple):
    words: str
    # Where a cross is drawn, for a lane that failed.
    step: int | None
    look: Look


def _name(results: Results, lane: Lane) -> str:
    variant = variant_of(lane)
    several = variant and len(results.variants) > 1
    return (
        f"seed {lane.seed}, {results.label(variant)}"
        if variant and several
        else f"seed {lane.seed}"
    )


def _by_lane(rows: list[Row], phase: str | None = None) -> dict[Lane, list[Row]]:
    found = collections.defaultdict(list)
    for row in sorted(rows, key=lambda row: row["step"]):
        if phase in (None, row["phase"]):
            found[Lane.of(row)].append(row)
    return found


def _over_episodes(rows: list[Row], column: str) -> list[tuple[int, float]]:
    """One log covers few episodes, so several are pooled for each point."""
    size, points = -(-len(rows) // _EPISODE_POINTS), []
    for stretch in (rows[start : start + size] for start in range(0, len(rows), size)):
        if own := [(x[column], x["training_episodes"]) for x in stretch if x[column] is not None]:
            values, counts = np.transpose(own)
            points.append((stretch[-1]["step"], values @ counts / counts.sum()))
    return points


def _histories(lanes: dict[Lane, list[Row]], column: str) -> Histories:
    """Empty for a column that the learner or the run does not have."""
    points = {
        lane: np.array(
            _over_episodes(rows, column)
            if column in ("training_success", "training_return")
            else [(row["step"], row[column]) for row in rows if row[column] is not None]
        )
        for lane, rows in lanes.items()
    }
    found = {lane: own for lane, own in points.items() if len(own)}
    has_zeros_only = not any(own[:, 1].any() for own in found.values())
    return {} if has_zeros_only and column != "training_success" else found


def _marks(results: Results, phase: str) -> dict[Lane, _Mark]:
    """The lanes that failed, and the one that ended lowest of the rest."""
    found: dict[Lane, tuple[str, int | None]] = {}
    for lane, flags in results.flags.items():
        if lane.phase == phase and len(found) < _MOST_MARKED:
            health = min(flags, key=flags.__getitem__)
            found[lane] = _STATES.get(health, health), flags[health]
    finals = {
        results.lane(variant, seed): sample.value
        for variant in (results.variants if phase == "online" else [None])
        for seed, sample in results.final(variant).items()
    }
    others = {lane: value for lane, value in finals.items() if lane not in results.flags}
    if len(set(others.values())) > 1:
        lowest = min(others, key=others.__getitem__)
        found[lowest] = f"lowest {results.metric}, {others[lowest]:{results.measure.style}}", None
    dashes = ("-", "--", "-.")
    return {
        lane: _Mark(
            f"{_name(results, lane)}: {words}",
            step,
            Look("black", "", ":")
            if step is None
            else Look(("#D55E00", "#882255")[number // 3], "X", dashes[number % 3]),
        )
        for number, (lane, (words, step)) in enumerate(found.items())
    }


def _thin(axes: Axes, histories: Histories, colour: str, **options: object) -> None:
    lines = list(histories.values())[:_MOST_LANES]
    alpha = max(1 / len(lines) ** 0.25, 0.25)
    axes.add_collection(LineCollection(lines, color=colour, linewidth=0.7, alpha=alpha, **options))  # type: ignore[arg-type]
    if lone := [own[0] for own in lines if len(own) == 1]:
        axes.plot(*np.transpose(lone), ".", color=colour, alpha=alpha)
    axes.autoscale_view()


def _draw(
    axes: Axes, histories: Histories, marks: dict[Lane, _Mark], label: str = "other lanes"
) -> None:
    """The scale suits the lanes that did not fail, so one that blew up leaves the panel."""
    failed = {lane for lane, mark in marks.items() if mark.step is not None}
    if sound := {lane: own for lane, own in histories.items() if lane not in failed}:
        _thin(axes, sound, "#6b7480", label=label if marks else None)
        axes.set_ylim(axes.get_ylim())
    for lane in (lane for lane in marks if lane in histories):
        (steps, values), (words, step, look) = histories[lane].T, marks[lane]
        values = np.where(np.abs(values) < 1e30, values, np.nan)
        axes.plot(steps, values, color=look.colour, linestyle=look.dashes, label=words)
        if step is not None:
            along_the_top = axes.get_xaxis_transform()
            axes.plot(
                step, 1, look.marker, color=look.colour, transform=along_the_top, clip_on=False
            )


def _predicted_and_got(evaluations: dict[Lane, list[Row]]) -> tuple[Histories, Histories]:
    both = {
        lane: own
        for lane, rows in evaluations.items()
        if (own := [x for x in rows if None not in (x["q_start"], x["discounted_return"])])
    }
    predicted, got = (
        {lane: np.array([(row["step"], row[name]) for row in rows]) for lane, rows in both.items()}
        for name in ("q_start", "discounted_return")
    )
    return predicted, got


@styled
def _figure(
    results: Results, phase: str, shown: dict[str, Histories], pair: tuple[Histories, Histories]
) -> Figure:
    marks, (predicted, got) = _marks(results, phase), pair
    if predicted:
        excess = {lane: own - got[lane] * (0, 1) for lane, own in predicted.items()}
        shown = shown | {"Predicted Q minus return": excess}
    figure, axes = panels(len(shown) + bool(predicted), 4, (2.2, 1.7), sharex=True)
    for panel, (title, histories) in zip(axes, shown.items(), strict=False):
        values = np.concatenate([own[:, 1] for own in histories.values()])
        if title in ("TD loss", "Temperature") and (values > 0).any() and not (values <= 0).any():
            panel.set_yscale("log" if np.nanmax(values) > 30 * np.nanmin(values) else "linear")
        _draw(panel, histories, marks)
        panel.set_title(title)
    if predicted:
        kept = [lane for lane in predicted if lane not in results.flags] or list(predicted)
        _thin(axes[-1], {x: predicted[x] for x in kept}, _PREDICTED, label="predicted Q")
        _thin(axes[-1], {x: got[x] for x in kept}, _GOT, label="discounted return", linestyle="--")
        axes[-1].set_title("Predicted Q and return")
    for panel in axes:
        step_axis(panel, "", ticks=3)
        panel.tick_params(labelbottom=True)
    axes[-1].set_xlabel("Online steps" if phase == "online" else "Offline updates")
    legend(figure, axes)
    return figure


def pictures(results: Results) -> Iterator[Picture]:
    titles = _TITLES | {name: name for name in results.manifest.learner.metrics}
    if results.manifest.task.ends_at_goal:
        del titles["training_return"]
    for phase, word in (("offline", "pretraining"), ("online", "fine-tuning")):
        logged = _by_lane(results.rows("training"), phase)
        shown = {title: own for name, title in titles.items() if (own := _histories(logged, name))}
        pair = _predicted_and_got(_by_lane(results.rows("evaluations"), phase))
        if not shown:
            continue
        note = (
            f"A line is a lane, of at most {_MOST_LANES}. A cross on the top edge marks where one "
            "failed. Losses are those of a single update."
        )
        if pair[0]:
            note += (
                " Predicted Q is the heads' mean for the first action of each evaluation episode, "
                "and the return is what that episode got, transformed and discounted as Q is."
            )
        figure = _figure(results, phase, shown, pair)
        yield Picture(f"lanes-{word}", f"Each lane while {word}", figure, note)


def _last_finite(rows: list[Row], column: str, until: int) -> float:
    values = (row[column] for row in reversed(rows) if row["step"] <= until)
    return next((x for x in values if x is not None and math.isfinite(x)), math.nan)


def failures(results: Results, training: list[Row]) -> Sheet | None:
    """`training` holds the rows in which to look for each lane's last finite figures."""
    rows, logged = [], _by_lane(training)
    for variant in (None, *results.variants):
        for seed in results.failures(variant):
            lane = results.lane(variant, seed)
            if lane not in results.flags and Lane(seed) in results.flags:
                continue  # Its pretraining has a row.
            flags = results.flags.get(lane, {})
            step = min(flags.values(), default=results.last_step(variant))
            own = logged.get(lane, [])
            rows.append(
                {
                    "lane": _name(results, lane),
                    "phase": "fine-tuning" if variant else "pretraining",
                    "what happened": ", then ".join(_STATES.get(x, x) for x in flags)
                    or "an evaluation gave no finite return",
                    "first seen at step": step,
                    "last finite Q": _last_finite(own, "q", step),
                    "last finite TD loss": _last_finite(own, "td_loss", step),
                }
            )
    styles = dict.fromkeys(("last finite Q", "last finite TD loss"), ".4g")
    return Sheet("failures", "Failed lanes", rows, styles=styles) if rows else None
