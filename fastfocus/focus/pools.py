"""Which heads may form online targets (FOCUS's equations 8 to 10)."""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from fastfocus import code_hashes
from fastfocus.agents.model import Model
from fastfocus.config.settings import Config, Definition
from fastfocus.config.variants import POOL_NAMES, Pool, add_name
from fastfocus.errors import InputError
from fastfocus.focus.footprints import Audit, footprint, row_terms
from fastfocus.transitions import Batch


@dataclasses.dataclass(frozen=True)
class PoolRequest:
    # K, from the pool's `:K` or from focus.pool_size.
    size: int
    # focus.threshold
    threshold: float
    # Seeded by the lane's seed, its checkpoint and the step of the audit.
    random: np.random.RandomState


PoolRule = Callable[[Audit, PoolRequest], ArrayLike]


def everyone(audit: Audit, request: PoolRequest) -> np.ndarray:
    return np.arange(len(audit.score))


def low(audit: Audit, request: PoolRequest) -> np.ndarray:
    return np.argsort(audit.score, kind="stable")[: request.size]


def high(audit: Audit, request: PoolRequest) -> np.ndarray:
    return np.argsort(-audit.score, kind="stable")[: request.size]


def low_footprint(audit: Audit, request: PoolRequest) -> np.ndarray:
    """The authors' variant of `low`, which leaves exposure out."""
    return np.argsort(audit.footprint, kind="stable")[: request.size]


def random(audit: Audit, request: PoolRequest) -> np.ndarray:
    """The control: any smaller pool is less pessimistic, whatever its footprints."""
    return request.random.permutation(len(audit.score))[: request.size]


def outliers(audit: Audit, request: PoolRequest) -> np.ndarray:
    """If CV passes the threshold, drops footprints over 3 robust deviations above the median."""
    excess = audit.footprint - np.median(audit.footprint)
    deviation = 1.4826 * np.median(np.abs(excess))
    return np.flatnonzero(~((audit.cv > request.threshold) & (excess > 3 * deviation)))


# `state` chooses inside the compiled loop, among all heads.
_RULES: dict[str, PoolRule] = {
    "all": everyone,
    "low": low,
    "high": high,
    "random": random,
    "outliers": outliers,
    "state": everyone,
    "low_footprint": low_footprint,
}
_BUILT_IN = len(_RULES)


def register_pool(name: str, rule: PoolRule) -> None:
    """Makes `name` a pool. `rule(audit, request)` returns the indices of its heads."""
    add_name(POOL_NAMES, name, _BUILT_IN)
    _RULES[name] = rule


def pool_code(name: str) -> str:
    """A hash that changes when the rule does."""
    if name in POOL_NAMES[:_BUILT_IN]:
        return code_hashes.of_modules(__name__)
    return code_hashes.of_functions(_RULES[name])


def pool_mask(pool: Pool, audit: Audit, config: Config, entropy: tuple[int, ...]) -> np.ndarray:
    heads = np.arange(config.heads)
    if not np.isfinite(audit.score).all():  # A failed lane has no ranking, and still runs.
        return heads >= 0
    size, random = pool.size or config.pool_size, np.random.RandomState(entropy)
    chosen = np.asarray(_RULES[pool.rule](audit, PoolRequest(size, config.focus.threshold, random)))
    fewest = 1 if config.require_ensemble().replacement else config.require_ensemble().subset
    if (
        chosen.dtype.kind not in "iu"
        or not np.isin(chosen, heads).all()
        or len(np.unique(chosen)) < fewest
    ):
        raise InputError(
            f"Pool '{pool}' returned {chosen.tolist()}; it must return the indices of at least "
            f"{fewest} of the {len(heads)} heads."
        )
    return np.isin(heads, chosen)


def state_pools(definition: Definition, model: Model, batch: Batch, size: jax.Array) -> jax.Array:
    """(rows, heads): at each transition, the `size` heads whose footprint there is lowest."""
    gap, inconsistency, _ = row_terms(definition, model, batch)
    return jnp.argsort(jnp.argsort(footprint(gap, inconsistency).T)) < size
