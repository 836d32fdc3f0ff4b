"""Statistics over seeds. The seed is the unit: callers average within it first."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import scipy.special
from numpy.typing import ArrayLike

_Z = 1.959963984540054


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
            reach = _Z * self.spread / math.sqrt(trials)
            return value - reach, value + reach
        prior = _Z**2 / trials
        reach = math.sqrt(prior * max(value * (1 - value), 0) + prior**2 / 4)
        return (value + prior / 2 - reach) / (1 + prior), (value + prior / 2 + reach) / (1 + prior)


def _around(centre: float, error: float, freedom: int) -> Estimate:
    reach = scipy.special.stdtrit(freedom, 0.975) * error
    return Estimate(float(centre), float(centre - reach), float(centre + reach))


def mean(values: ArrayLike) -> Estimate:
    """With Student's t interval."""
    values = np.asarray(values, float)
    if len(values) < 2:
        return Estimate(float(values[0]) if len(values) else np.nan, np.nan, np.nan)
    return _around(values.mean(), values.std(ddof=1) / np.sqrt(len(values)), len(values) - 1)


def over_seeds(
    samples: Sequence[Sample], is_rate: bool, how: Callable[..., Estimate] = mean
) -> Estimate:
    """Seeds can agree by chance, so the interval is never narrower than their trials allow."""
    estimate = how([each.value for each in samples])
    pooled = Sample.mean_of(samples)._replace(value=estimate.value)
    estimate = estimate.widened(*pooled.ends(is_rate))
    return estimate.within(0, 1) if is_rate else estimate


def paired(
    samples: Mapping[int, Sample], baseline: Mapping[int, Sample], is_rate: bool
) -> Estimate:
    """The mean difference, over the seeds that both have.

    It is never narrower than the two sides' trials allow, by Newcombe's combination of their ends.
    """
    seeds = [seed for seed in samples if seed in baseline]
    estimate = mean([samples[seed].value - baseline[seed].value for seed in seeds])
    own, theirs = (Sample.mean_of([side[seed] for seed in seeds]) for side in (samples, baseline))
    (own_low, own_high), (their_low, their_high) = own.ends(is_rate), theirs.ends(is_rate)
    estimate = estimate.widened(
        estimate.value - math.hypot(own.value - own_low, their_high - theirs.value),
        estimate.value + math.hypot(own_high - own.value, theirs.value - their_low),
    )
    return estimate.within(-1, 1) if is_rate else estimate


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
