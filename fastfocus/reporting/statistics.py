"""Statistics over seeds. The seed is the unit: callers average within it first."""

from typing import NamedTuple

import numpy as np
import scipy.special
from numpy.typing import ArrayLike


class Estimate(NamedTuple):
    """A value with its 95% interval. The ends are NaN when one seed cannot give them."""

    value: float
    low: float
    high: float

    def within(self, lowest: float, highest: float) -> "Estimate":
        """Without the part of the interval that the quantity cannot reach."""
        return Estimate(self.value, *np.clip([self.low, self.high], lowest, highest).tolist())

    def text(self, style: str = ".2f") -> str:
        if np.isnan(self.value):
            return "n/a"
        interval = "" if np.isnan(self.low) else f" [{self.low:{style}}, {self.high:{style}}]"
        return f"{self.value:{style}}{interval}"


def _around(centre: float, error: float, freedom: int) -> Estimate:
    reach = scipy.special.stdtrit(freedom, 0.975) * error
    return Estimate(float(centre), float(centre - reach), float(centre + reach))


def mean(values: ArrayLike) -> Estimate:
    """With Student's t interval."""
    values = np.asarray(values, float)
    if len(values) < 2:
        return Estimate(float(values[0]) if len(values) else np.nan, np.nan, np.nan)
    return _around(values.mean(), values.std(ddof=1) / np.sqrt(len(values)), len(values) - 1)


def paired(values: dict[int, float], baseline: dict[int, float]) -> Estimate:
    """The mean difference, over the seeds that both have."""
    return mean([value - baseline[seed] for seed, value in values.items() if seed in baseline])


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

    auc: float
    std: float
    high: float
    final: float


def transfer(steps: ArrayLike, values: ArrayLike, burn_in: int) -> Transfer:
    """Of the evaluations from `burn_in` on: their mean, population std, share >= 0.9, and last."""
    values = np.asarray(values, float)
    window = values[np.asarray(steps) >= burn_in]
    if not len(window):
        return Transfer(np.nan, np.nan, np.nan, values[-1])
    return Transfer(window.mean(), window.std(), (window >= 0.9 - 1e-9).mean(), values[-1])
