"""What a learner is. Its methods are pure functions for one lane; fastfocus adds the lane axis."""

import abc
import dataclasses
from typing import Any

import flax.struct
import jax
import jax.numpy as jnp

from fastfocus.config.learners import EnsembleSettings, LearnerSettings
from fastfocus.config.settings import Online
from fastfocus.transitions import Batch, Scaling

Params = Any
# Scalars from one update, by their columns in training.csv.
Metrics = dict[str, jax.Array]
# The columns that every run has. One that a learner does not return is 0.
METRICS = (
    "q",
    "td_loss",
    "actor_loss",
    "entropy",
    "temperature",
    "gap",
    "multiplier",
    "value_loss",
)


class LearnerState(flax.struct.PyTreeNode):
    """All that a learner changes as it learns. Each part is any pytree of arrays that it likes."""

    # What `act` and `q` read: the networks' weights.
    params: Params
    # What `target_q` reads: slow copies of weights.
    target: Params = None
    # What only `update` reads, such as optimiser states and counters. It is None in other methods.
    moments: Any = None
    # fastfocus's own, and None in a learner's methods: they get observations already scaled.
    scaling: Scaling | None = None


class UpdateContext(flax.struct.PyTreeNode):
    # False while pretraining. It is a Python bool, so `if` can test it.
    online: bool = flax.struct.field(pytree_node=False)
    # The updates made so far while pretraining, or the environment steps taken while fine-tuning.
    step: jax.Array
    # With an ensemble: the heads that may form TD targets, as a mask of (heads,) or (rows, heads).
    pool: Any


def draw_heads(key: jax.Array, pool: jax.Array, settings: EnsembleSettings) -> jax.Array:
    """M heads from each pool mask of (..., heads). The draw is shared among the leading axes."""
    if not settings.replacement:
        order = jax.random.uniform(key, (settings.heads,)) + 2 * pool
        return jax.lax.top_k(order, settings.subset)[1]
    members = jnp.cumsum(pool, axis=-1)
    rank = jnp.floor(jax.random.uniform(key, (settings.subset,)) * members[..., -1:])
    return (members[..., None, :] <= rank[..., None]).sum(-1)


@dataclasses.dataclass(frozen=True)
class Learner(abc.ABC):
    """Observations are (rows, observation_size), and actions (rows, action_size) in [-1, 1]."""

    # An instance of the learner's `Settings`, in which traced settings are JAX scalars.
    settings: Any
    observation_size: int
    action_size: int
    # Only the fields that `Settings.online_settings` names are the run's.
    online: Online = Online()
    # A hash of its code, so that an edited learner is compiled again.
    code: str = ""

    Settings = LearnerSettings
    # The names of any metrics that it returns beyond those that training.csv always has.
    extra_metrics = tuple[str, ...]()

    @abc.abstractmethod
    def init(self, key: jax.Array) -> LearnerState: ...

    @abc.abstractmethod
    def update(
        self, key: jax.Array, state: LearnerState, batch: Batch, context: UpdateContext
    ) -> tuple[LearnerState, Metrics]:
        """One gradient update, offline or online."""

    @abc.abstractmethod
    def act(
        self, key: jax.Array, state: LearnerState, observations: jax.Array, explore: bool
    ) -> jax.Array:
        """Actions to gather data with if `explore`, and otherwise to be evaluated on."""

    @abc.abstractmethod
    def q(self, state: LearnerState, observations: jax.Array, actions: jax.Array) -> jax.Array:
        """(heads, rows)."""

    def target_q(
        self, state: LearnerState, observations: jax.Array, actions: jax.Array
    ) -> jax.Array:
        """`q` of the target critic. A learner with an ensemble must have it, for the audit."""
        raise NotImplementedError

    def target_heads(self, key: jax.Array, q: jax.Array, context: UpdateContext) -> jax.Array:
        """Of all heads' `q`, that of the heads drawn from the lane's pool: (subset, rows)."""
        drawn = draw_heads(key, context.pool, self.settings)
        return q[drawn] if drawn.ndim == 1 else jnp.take_along_axis(q, drawn.T, axis=0)

    def start_finetuning(self, key: jax.Array, state: LearnerState) -> LearnerState:
        """Called once, on the pretrained state. Its arrays must keep their shapes."""
        return state

    def finetune(
        self, key: jax.Array, state: LearnerState, batch: Batch, context: UpdateContext
    ) -> tuple[LearnerState, Metrics]:
        """A round of online updates. `batch` and the pool have a leading axis of `online.utd`."""

        def on_slice(state: LearnerState, given: Any) -> tuple[LearnerState, Metrics]:
            key, rows, pool = given
            return self.update(key, state, rows, context.replace(pool=pool))

        keys = jax.random.split(key, len(batch.rewards))
        state, metrics = jax.lax.scan(on_slice, state, (keys, batch, context.pool))
        return state, jax.tree.map(jnp.mean, metrics)

    def extra_columns(self, online: bool) -> tuple[str, ...]:
        """Which of a batch's "returns" and "next_actions" it reads in this phase."""
        return ()

    def working_floats(self, rows: int, online: bool) -> int | None:
        """The numbers that an update holds at once. None estimates them from the layers' widths."""
        return None
