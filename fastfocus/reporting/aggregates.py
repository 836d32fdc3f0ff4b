"""Statistics over several tasks, as Agarwal et al. (2021) define them and rliable computes them.

Scores are one array for each task, with a last axis of seeds. Tasks may have different numbers of
seeds, and each task weighs the same. Intervals come from a bootstrap of the seeds within each task.
That alone covers too little at few seeds, so each is then widened; benchmarks/intervals.py measures
how often they cover.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import scipy.special

from fastfocus.reporting.statistics import Estimate, Sample, Z, with_a_collapse

Scores = Sequence[np.ndarray]
RESAMPLES = 2000
# With fewer seeds in some task, a bootstrap has too little to draw from and gives no interval.
FEWEST_SEEDS = 3


class Aggregate(NamedTuple):
    # With the plain percentile interval, which is rliable's.
    plain: Estimate
    widened: Estimate


def _task_means(scores: Scores) -> np.ndarray:
    return np.array([own.mean(-1) for own in scores])


def mean(scores: Scores) -> np.ndarray:
    return _task_means(scores).mean(0)


def median(scores: Scores) -> np.ndarray:
    """Of the tasks' means."""
    return np.median(_task_means(scores), axis=0)


def interquartile_mean(scores: Scores) -> np.ndarray:
    """Of all the seeds of all the tasks, less a quarter of them, rounded down, at each end."""
    values = np.concatenate(scores, axis=-1)
    weights = np.concatenate([np.full(own.shape[-1], 1 / own.shape[-1]) for own in scores])
    order, cut = values.argsort(-1), len(weights) // 4 / len(weights)
    kept = np.diff((weights[order].cumsum(-1) / len(scores)).clip(cut, 1 - cut), prepend=cut)
    return (np.take_along_axis(values, order, -1) * kept).sum(-1) / (1 - 2 * cut)


def optimality_gap(scores: Scores) -> np.ndarray:
    """The mean shortfall from a score of 1."""
    return 1 - mean([own.clip(max=1) for own in scores])


AGGREGATES: dict[str, Callable[[Scores], np.ndarray]] = {
    "mean": mean,
    "median": median,
    "IQM": interquartile_mean,
    "optimality gap": optimality_gap,
}


@functools.lru_cache(maxsize=256)
def _draws(seeds: int, stream: int) -> np.ndarray:
    """(RESAMPLES, seeds) of indices. They are fixed, so that a report repeats."""
    return np.random.RandomState([seeds, stream]).randint(seeds, size=(RESAMPLES, seeds))


def _resampled(scores: Scores) -> list[np.ndarray]:
    return [own[_draws(len(own), task)] for task, own in enumerate(scores)]


def _percentiles(
    value: float | np.ndarray, resampled: np.ndarray, counts: Sequence[int]
) -> Estimate:
    if min(counts) < FEWEST_SEEDS:
        return Estimate(float(value), math.nan, math.nan)
    return Estimate(float(value), *np.quantile(resampled, (0.025, 0.975)).tolist())


def _student_factor(scores: Scores) -> float:
    """What makes the bootstrap's interval for the mean as wide as Welch and Satterthwaite's."""
    counts = np.array([len(own) for own in scores])
    seen = np.array([own.var() for own in scores]) / counts
    if counts.min() < FEWEST_SEEDS or not seen.any():
        return 1.0
    unbiased = seen * counts / (counts - 1)
    freedom = unbiased.sum() ** 2 / (unbiased**2 / (counts - 1)).sum()
    return math.sqrt(unbiased.sum() / seen.sum()) * scipy.special.stdtrit(freedom, 0.975) / Z


def aggregate(name: str, scores: Scores, episodes: int = 0) -> Aggregate:
    """If the scores are success rates, `episodes` counts those behind all of them together."""
    function, counts = AGGREGATES[name], [len(own) for own in scores]
    value, low, high = plain = _percentiles(function(scores), function(_resampled(scores)), counts)
    # A median's resamples are biased, and so may lie on the wrong side of it.
    reaches = (
        [max(value - low, high - value)] * 2 if name == "median" else [value - low, high - value]
    )
    # Every seed can have a perfect score by chance.
    least = Z**2 / episodes if episodes else 0
    below, above = np.maximum(np.multiply(reaches, _student_factor(scores)), least).tolist()
    widened = Estimate(value, value - below, value + above)
    if episodes and (name == "median" or (name == "mean" and len(scores) == 1)):  # One task's mean.
        lowest_mean, _ = Sample(value, episodes // len(scores)).ends(is_rate=True)
        widened = with_a_collapse(widened, lowest_mean, min(counts))
    lowest = 0 if episodes or function is optimality_gap else -math.inf
    return Aggregate(plain, widened.within(lowest, 1 if episodes else math.inf))


def _with_wilsons(plain: Estimate, trials: float) -> Aggregate:
    """A share of few seeds is often 0 or 1 in every resample."""
    return Aggregate(plain, plain.widened(*Sample(plain.value, round(trials)).ends(is_rate=True)))


def _effective(counts: Sequence[float]) -> float:
    """How many equal trials are as precise as the mean of tasks with these numbers of them."""
    return len(counts) ** 2 / sum(1 / count for count in counts)


def profile(scores: Scores, levels: np.ndarray) -> list[Aggregate]:
    """At each level, the share of seeds that score above it."""
    counts, resampled = [len(own) for own in scores], _resampled(scores)
    return [
        _with_wilsons(
            _percentiles(
                mean([own > level for own in scores]),
                mean([own > level for own in resampled]),
                counts,
            ),
            _effective(counts),
        )
        for level in levels
    ]


def improvement(scores: Scores, baseline: Scores, paired: Sequence[bool]) -> Aggregate:
    """The chance that a seed beats one of the baseline's, in a task drawn at random.

    A tie counts half. In a task that is `paired`, both have the same seeds in the same order, and
    they are resampled together.
    """
    values, resampled, counts = [], [], []
    for task, (own, theirs, together) in enumerate(zip(scores, baseline, paired, strict=True)):
        wins = (np.sign(own[:, None] - theirs) + 1) / 2
        ours, others = (
            (_draws(len(side), stream)[..., None] == np.arange(len(side))).mean(1)
            for side, stream in ((own, task), (theirs, task + len(scores) * (not together)))
        )
        values.append(wins.mean())
        resampled.append((ours @ wins * others).sum(1))
        counts.append(min(wins.shape))
    plain = _percentiles(float(np.mean(values)), np.mean(resampled, axis=0), counts)
    return _with_wilsons(plain, 1.5 * _effective(counts))
