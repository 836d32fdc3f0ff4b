"""How often the report's 95% intervals hold the true value, on simulated scores."""

from collections.abc import Callable, Iterator

import numpy as np
import tyro
from measuring import markdown

from fastfocus.reporting import aggregates, statistics
from fastfocus.reporting.statistics import Estimate, Sample

Random = np.random.Generator
_EPISODES = 50
_MANY = 200_000
# Each gives seeds' true success rates, from a task's difficulty, which is from 0 to 1.
RATES: dict[str, Callable[[Random, float, int], np.ndarray]] = {
    "middling": lambda random, hard, seeds: random.beta(7 - 4 * hard, 3 + 4 * hard, seeds),
    "near the ceiling": lambda random, hard, seeds: random.beta(12, 0.4 + hard, seeds),
    "widely spread": lambda random, hard, seeds: random.beta(1.2 - 0.4 * hard, 0.8, seeds),
    "a fifth collapse": lambda random, hard, seeds: (
        random.beta(18, 2 + hard, seeds) * (random.random(seeds) > 0.2)
    ),
}


def _samples(scores: np.ndarray) -> dict[int, Sample]:
    return {seed: Sample(float(score), _EPISODES) for seed, score in enumerate(scores)}


def estimates(kind: str, seeds: int, random: Random) -> Iterator[tuple[str, Estimate]]:
    """One experiment's. With `_MANY` seeds their values are the true ones."""

    def scored(rates: np.ndarray) -> np.ndarray:
        return random.binomial(_EPISODES, rates) / _EPISODES

    def task(hard: float) -> np.ndarray:
        return scored(RATES[kind](random, hard, seeds))

    def exactly(value: float | np.ndarray) -> Estimate:
        return Estimate(float(value), np.nan, np.nan)

    shared, cv = RATES[kind](random, 0.5, seeds), random.uniform(0, 0.3, (seeds, 2))
    ours, twin, other = scored(shared), scored(shared**1.3), task(0.9)
    own, gains = _samples(ours), 0.5 * cv + np.column_stack([task(0), task(0)])
    yield "mean", statistics.success_rate(list(own.values()))
    yield "IQM", statistics.over_seeds(list(own.values()), True, statistics.interquartile_mean)
    yield "paired difference", statistics.paired(own, _samples(twin), True).estimate
    yield "unpaired difference", statistics.unpaired(own, _samples(other), True).estimate
    yield "slope of gain on CV", statistics.slope(list(np.stack([cv, gains], axis=-1)))
    for count in (3, 15):
        scores = [task(hard) for hard in np.linspace(0, 1, count)]
        rivals = [task(hard) ** 1.3 for hard in np.linspace(0, 1, count)]
        level = {"near the ceiling": 0.91}.get(kind, 0.61)
        if seeds == _MANY:
            found = {name: exactly(how(scores)) for name, how in aggregates.AGGREGATES.items()}
            found["profile"] = exactly(float(np.mean(np.array(scores) > level)))
            found["improvement"] = exactly((np.sign(np.subtract(scores, rivals)).mean() + 1) / 2)
        else:
            episodes = _EPISODES * seeds * count
            found = {
                x: aggregates.aggregate(x, scores, episodes).widened for x in aggregates.AGGREGATES
            }
            found["profile"] = aggregates.profile(scores, np.array([level]))[0].widened
            found["improvement"] = aggregates.improvement(scores, rivals, [False] * count).widened
        yield from ((f"{name}, {count} tasks", each) for name, each in found.items())


def main(experiments: int = 1000, seed: int = 2) -> None:
    """Prints the percentage of experiments that cover, at 4 and at 16 seeds.

    Args:
        experiments: For each cell. 1,000 give it a standard error of about 0.8.
        seed: Of the simulation.
    """
    random, rows = np.random.default_rng(seed), dict[str, dict[str, str]]()
    for kind in RATES:
        true = {name: each.value for name, each in estimates(kind, _MANY, random)}
        covered = {name: np.zeros(2) for name in true}
        for column, seeds in enumerate((4, 16)):
            for _ in range(experiments):
                for name, (_, low, high) in estimates(kind, seeds, random):
                    covered[name][column] += low <= true[name] <= high
        for name, counts in covered.items():
            cell = ", ".join(f"{100 * count / experiments:.0f}" for count in counts)
            rows.setdefault(name, {"interval": name})[kind] = cell
    print(markdown(list(rows.values())))


if __name__ == "__main__":
    tyro.cli(main)
