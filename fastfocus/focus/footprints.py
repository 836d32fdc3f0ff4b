"""FOCUS's equations 1 to 7: each head's conservative footprint, and its exposure to targets.

The authors' program, which made the paper's tables, differs from its equations in two ways: it
takes Q at s' from the target critic, and draws the heads of a subset with replacement. The setting
`focus.definition` chooses between them.
"""

import collections
import dataclasses
import itertools
import math
from collections.abc import Iterable, Mapping
from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np

from fastfocus.agents.model import Model
from fastfocus.config.settings import Definition
from fastfocus.transitions import Batch

INCONSISTENCY_WEIGHT = 0.1
NO_SIGNAL, STRONG = 0.05, 0.15
# Rows per block. Rows at one position in their blocks form a group, which the bootstrap resamples.
GROUPS = 512


def exposure(next_q: jax.Array, subset: int, replacement: bool) -> jax.Array:
    """The chance that a head is the minimum of `subset` drawn heads, exactly (equation 6).

    With n heads at or above a rank, the minimum is among them with chance (n / H)^M if heads are
    drawn with replacement, and C(n, M) / C(H, M) if not. Tied heads share their ranks' chances.
    """
    chex.assert_rank(next_q, 2)
    heads, ways = len(next_q), pow if replacement else math.comb
    above = [ways(n, subset) for n in range(heads, -1, -1)]
    chances = [(more - fewer) / above[0] for more, fewer in itertools.pairwise(above)]
    cumulative = jnp.array(np.cumsum([0, *chances]))
    below = (next_q[None] < next_q[:, None]).sum(1)
    tied = (next_q[None] == next_q[:, None]).sum(1)
    return (cumulative[below + tied] - cumulative[below]) / tied


@jax.default_matmul_precision("highest")
def row_terms(
    definition: Definition, model: Model, batch: Batch, target: bool = False
) -> jax.Array:
    """(3, heads, rows): the gap, inconsistency and exposure whose means are p, e and d.

    `target` audits the target critic in place of the online one.
    """
    model, settings, authors = model.in_float32(), model.learner.settings, definition == "authors"
    next_actions = model.act(batch.next_observations)
    next_q = model.q(batch.next_observations, next_actions, target or authors)
    reference = batch.rewards + settings.discount * batch.masks * next_q.min(0)
    error = reference - model.q(batch.observations, batch.actions, target)
    chances = exposure(next_q, settings.subset, replacement=authors)
    return jnp.stack([jnp.maximum(error, 0), error**2, chances])


def calibration_rows(dataset_rows: int, samples: int) -> np.ndarray:
    """Indices of (blocks, GROUPS), padded with -1. They are the same for every checkpoint."""
    chosen = np.random.RandomState(0).permutation(dataset_rows)[:samples]
    padded = np.pad(chosen, (0, -len(chosen) % GROUPS), constant_values=-1)
    return padded.reshape(-1, GROUPS).astype(np.int32)


def group_sums(
    definition: Definition, model: Model, dataset: jax.Array, rows: jax.Array, target: bool = False
) -> jax.Array:
    """(3, heads, GROUPS): `row_terms` summed over the blocks of `calibration_rows`."""

    def add(total: jax.Array, block: jax.Array) -> tuple[jax.Array, None]:
        batch = Batch.unpack(dataset[block], model.learner.observation_size)
        terms = row_terms(definition, model, batch, target)
        return total + jnp.where(block >= 0, terms, 0), None

    return jax.lax.scan(add, jnp.zeros((3, model.learner.settings.heads, GROUPS)), rows)[0]


def footprint(gap: np.ndarray, inconsistency: np.ndarray) -> np.ndarray:
    """Equation 4."""
    return gap + INCONSISTENCY_WEIGHT * inconsistency


def variation(footprints: np.ndarray, axis: int = -1) -> np.ndarray:
    """CV (equation 5), with the population standard deviation."""
    return footprints.std(axis) / (footprints.mean(axis) + 1e-8)


def regime(cv: float) -> str:
    if not math.isfinite(cv):
        return "failed"
    return "no signal" if cv < NO_SIGNAL else "strong" if cv > STRONG else "moderate"


@dataclasses.dataclass(frozen=True)
class Audit:
    """Arrays of (..., heads)."""

    gap: np.ndarray
    inconsistency: np.ndarray
    exposure: np.ndarray

    @classmethod
    def of(cls, sums: np.ndarray, rows: np.ndarray) -> "Audit":
        """From `group_sums` and the `calibration_rows` that it was given."""
        return cls(*np.moveaxis(sums.sum(-1, dtype=np.float64) / (rows >= 0).sum(), -2, 0))

    @classmethod
    def from_rows(cls, rows: Iterable[Mapping[str, Any]], *columns: str) -> dict[Any, "Audit"]:
        """From the rows of an audit table, by the `columns` that name a checkpoint."""
        values = collections.defaultdict(list)
        for row in sorted(rows, key=lambda row: row["head"]):
            values[tuple(row[name] for name in columns)].append(
                [row["gap"], row["inconsistency"], row["exposure"]]
            )
        return {key: cls(*np.transpose(heads)) for key, heads in sorted(values.items())}

    @property
    def footprint(self) -> np.ndarray:
        return footprint(self.gap, self.inconsistency)

    @property
    def score(self) -> np.ndarray:
        """Equation 7."""
        return self.footprint * self.exposure * self.exposure.shape[-1]

    @property
    def cv(self) -> np.ndarray:
        return variation(self.footprint)

    @property
    def top_head(self) -> int | None:
        """The head with the largest footprint, of one checkpoint. None if it holds NaN."""
        return int(self.footprint.argmax()) if np.isfinite(self.cv) else None

    @property
    def correlation(self) -> np.ndarray:
        """Pearson's, of footprint with exposure across heads."""
        a, b = (x - x.mean(-1, keepdims=True) for x in (self.footprint, self.exposure))
        with np.errstate(invalid="ignore"):
            return (a * b).sum(-1) / np.sqrt((a * a).sum(-1) * (b * b).sum(-1))


def intervals(sums: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """95% bootstrap intervals over calibration rows: (2, heads) for footprints, (2,) for CV.

    Rows are in random order, so their groups are independent and can be resampled in their place.
    """
    counts = (rows >= 0).sum(0)
    groups = int(np.count_nonzero(counts))
    draws = np.random.RandomState(0).multinomial(groups, np.full(groups, 1 / groups), size=1000)
    totals = footprint(sums[0], sums[1])[:, :groups].astype(np.float64)
    footprints = draws @ totals.T / (draws @ counts[:groups])[:, None]
    ends = (0.025, 0.975)
    return np.quantile(footprints, ends, axis=0), np.quantile(variation(footprints), ends)
