"""Statistics over seeds. The seed is the unit: callers average within it first."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import scipy.special
from numpy.typing import ArrayLike

Z = 1.959963984540054
# With more, a collapse of one seed in five goes unseen less than one time in ten.
FEW_SEEDS = 10


class Estimate(NamedTuple):
    """A value with its 95% interval. The ends are NaN when one seed cannot give them."""

    value: float
    low: float
    high: float

    def within(self, lowest: float, highest: float) -> "Estimate":
        """Without the part of the interval that the quantity cannot reach."""
        return Estimate(self.value, *np.clip([self.low, self.high], lowest, highest).tolist())

    def widened(self, low: float, high: float) -> "Estimate":
        """At least this wide, if it has an interval at all."""
        return Estimate(
            self.value, float(np.minimum(self.low, low)), float(np.maximum(self.high, high))
        )

    def text(self, style: str = ".2f") -> str:
        if np.isnan(self.value):
            return "n/a"
        interval = "" if np.isnan(self.low) else f" [{self.low:{style}}, {self.high:{style}}]"
        return f"{self.value:{style}}{interval}"


class Sample(NamedTuple):
    """One seed's mean over some episodes, or over other trials."""

    value: float
    # 0 for a figure that is not such a mean.
    trials: int = 0
    # The standard deviation of one trial, where the value is not a rate.
    spread: float = 0.0

    @classmethod
    def mean_of(cls, samples: Sequence["Sample"]) -> "Sample":
        """Their plain mean, with as many trials as would make a single mean as precise."""
        if not samples:
            return cls(math.nan)
        value, count = float(np.mean([each.value for each in samples])), len(samples)
        if not all(each.trials for each in samples):
            return cls(value)
        trials = round(count**2 / sum(1 / each.trials for each in samples))
        error = math.sqrt(sum(each.spread**2 / each.trials for each in samples)) / count
        return cls(value, trials, error * math.sqrt(trials))

    def ends(self, is_rate: bool) -> tuple[float, float]:
        """The 95% interval from its trials alone: Wilson's for a rate, and otherwise the normal."""
        value, trials = self.value, self.trials
        if not trials:
            return value, value
        if not is_rate:
            reach = Z * self.spread / math.sqrt(trials)
            return value - reach, value + reach
        prior = Z**2 / trials
        reach = math.sqrt(prior * max(value * (1 - value), 0) + prior**2 / 4)
        return (value + prior / 2 - reach) / (1 + prior), (value + prior / 2 + reach) / (1 + prior)


def _around(centre: float, error: float, freedom: float) -> Estimate:
    reach = scipy.special.stdtrit(freedom, 0.975) * error
    return Estimate(float(centre), float(centre - reach), float(centre + reach))


def mean(values: ArrayLike) -> Estimate:
    """With Student's t interval."""
    numbers = np.asarray(values, float).tolist()
    return _around(*_centre_and_error(numbers), len(numbers) - 1)


def with_a_collapse(estimate: Estimate, lowest: float, seeds: int) -> Estimate:
    """For a success rate, which the seeds that were run put at `lowest` or more.

    A few seeds often all escape a collapse that strikes one in five. So their interval reaches down
    to what one more seed, with no success, would give.
    """
    if seeds > FEW_SEEDS:
        return estimate
    return estimate.widened(lowest * seeds / (seeds + 1), estimate.high)


def over_seeds(
    samples: Sequence[Sample], is_rate: bool, how: Callable[..., Estimate] = mean
) -> Estimate:
    """Seeds can agree by chance, so the interval is never narrower than their trials allow."""
    estimate = how([each.value for each in samples])
    pooled = Sample.mean_of(samples)._replace(value=estimate.value)
    estimate = estimate.widened(*pooled.ends(is_rate))
    return estimate.within(0, 1) if is_rate else estimate


def success_rate(samples: Sequence[Sample]) -> Estimate:
    lowest, _ = Sample.mean_of(samples).ends(is_rate=True)
    return with_a_collapse(over_seeds(samples, is_rate=True), max(lowest, 0), len(samples))


class Difference(NamedTuple):
    estimate: Estimate
    # The smallest true difference whose interval would leave out 0 four times in five.
    resolvable: float


def _difference(
    value: float, error: float, freedom: float, sides: Sequence[Sequence[Sample]], is_rate: bool
) -> Difference:
    """Never narrower than the sides' trials allow, by Newcombe's combination of their ends."""
    own, theirs = map(Sample.mean_of, sides)
    (own_low, own_high), (their_low, their_high) = own.ends(is_rate), theirs.ends(is_rate)
    below = math.hypot(own.value - own_low, their_high - theirs.value)
    above = math.hypot(own_high - own.value, theirs.value - their_low)
    estimate = _around(value, error, freedom).widened(value - below, value + above)
    resolvable = np.maximum(
        scipy.special.stdtrit(freedom, [0.975, 0.8]).sum() * error,
        (1 + scipy.special.ndtri(0.8) / Z) * (below + above) / 2,
    )
    return Difference(estimate.within(-1, 1) if is_rate else estimate, float(resolvable))


def _centre_and_error(values: Sequence[float]) -> tuple[float, float]:
    """The mean and its standard error, each NaN if there are too few values."""
    error = np.std(values, ddof=1) / math.sqrt(len(values)) if len(values) > 1 else math.nan
    return float(np.mean(values)) if len(values) else math.nan, float(error)


def paired(
    samples: Mapping[int, Sample], baseline: Mapping[int, Sample], is_rate: bool
) -> Difference:
    """The mean difference over the seeds that both have, for lanes that share their pretraining."""
    seeds = [seed for seed in samples if seed in baseline]
    sides = [[side[seed] for seed in seeds] for side in (samples, baseline)]
    changes = [own.value - theirs.value for own, theirs in zip(*sides, strict=True)]
    return _difference(*_centre_and_error(changes), len(seeds) - 1, sides, is_rate)


def unpaired(
    samples: Mapping[int, Sample], baseline: Mapping[int, Sample], is_rate: bool
) -> Difference:
    """The difference of two means, with Welch's interval."""
    sides = [list(side.values()) for side in (samples, baseline)]
    means, errors = np.transpose([_centre_and_error([x.value for x in own]) for own in sides])
    error, freedom = math.hypot(*errors), min(map(len, sides)) - 1.0
    if error > 0:
        freedom = 1 / ((errors / error) ** 4 / [len(own) - 1 for own in sides]).sum()
    return _difference(means[0] - means[1], error, freedom, sides, is_rate)


def slope(points: Sequence[np.ndarray]) -> Estimate:
    """Of a least-squares line through each seed's points of (x, y), with a jackknife over seeds."""
    if not points:
        return Estimate(math.nan, math.nan, math.nan)
    sums = np.array(
        [[len(x), x.sum(), y.sum(), x @ x, x @ y] for x, y in map(np.transpose, points)]
    )
    count, x, y, xx, xy = np.vstack([sums.sum(0), sums.sum(0) - sums]).T
    spread = count * xx - x * x
    whole, *others = (count * xy - x * y) / np.where(spread > 1e-9 * count * xx, spread, np.nan)
    error = math.sqrt((len(others) - 1) * np.var(others)) if len(others) > 3 else math.nan
    return _around(whole, error, len(others) - 1)


def share(flags: Sequence[Sequence[float]]) -> Estimate:
    """Of trials that are 0 or 1, given by seed."""
    return over_seeds([Sample(float(np.mean(own)), len(own)) for own in flags], is_rate=True)


def interquartile_mean(values: ArrayLike) -> Estimate:
    """The mean of the middle half, with Yuen's interval: a bootstrap's fails at few seeds."""
    values = np.sort(np.asarray(values, float))
    count, cut = len(values), len(values) // 4
    if cut == 0 or np.isnan(values).any():
        return mean(values)
    middle = values[cut:-cut]
    spread = values.clip(middle[0], middle[-1]).var() * count
    return _around(
        middle.mean(), np.sqrt(spread / (len(middle) * (len(middle) - 1))), len(middle) - 1
    )


class Transfer(NamedTuple):
    """FOCUS's Table 2, for one lane."""

    auc: Sample
    std: Sample
    high: Sample
    final: Sample


def transfer(curve: Mapping[int, Sample], burn_in: int) -> Transfer:
    """Of the evaluations from `burn_in` on: their mean, population std, share >= 0.9, and last."""
    window, final = [each for step, each in curve.items() if step >= burn_in], curve[max(curve)]
    if not window:
        return Transfer(Sample(math.nan), Sample(math.nan), Sample(math.nan), final)
    values = np.array([each.value for each in window])
    high = Sample(float((values >= 0.9 - 1e-9).mean()), len(values))
    return Transfer(Sample.mean_of(window), Sample(float(values.std())), high, final)
