"""One lane's learner with its state. The loops, the audit and ROAD call a learner through it."""

import dataclasses
import operator
from typing import Any

import flax.struct
import jax
import jax.numpy as jnp
import numpy as np

from fastfocus.agents.interface import METRICS, Learner, LearnerState, Metrics, UpdateContext
from fastfocus.config.learners import EnsembleSettings
from fastfocus.config.loading import fields, settings_where
from fastfocus.config.settings import Config
from fastfocus.errors import InputError
from fastfocus.transitions import Batch, Scaling

_NUMPY_TYPES = {int: np.int32, float: np.float32}


class Knobs(flax.struct.PyTreeNode):
    """One lane's values of the traced settings. `knobs.kappa` is road.kappa, and so on."""

    # By dotted name.
    values: dict[str, Any]

    @classmethod
    def of(cls, config: Config) -> "Knobs":
        """As NumPy's scalars, so that lanes can be stacked on the host."""
        return cls(
            {
                name: _NUMPY_TYPES[fields(config)[name].type](operator.attrgetter(name)(config))
                for name in settings_where(config, lambda each: each.traced)
            }
        )

    def __getattr__(self, name: str) -> jax.Array:
        for dotted in (f"road.{name}", f"agent.{name}"):
            if dotted in vars(self).get("values", ()):
                return self.values[dotted]
        raise AttributeError(f"There is no traced setting called '{name}'.")

    def times(self, factors: dict[str, float]) -> "Knobs":
        return Knobs(
            {name: x * factors[name] if name in factors else x for name, x in self.values.items()}
        )

    def bound(self, learner: Learner) -> Learner:
        """The learner with these values in its settings."""
        values = ((name.partition("."), x) for name, x in self.values.items())
        own = {key: x for (section, _, key), x in values if section == "agent"}
        return dataclasses.replace(learner, settings=dataclasses.replace(learner.settings, **own))


def no_metrics(learner: Learner) -> Metrics:
    return dict.fromkeys((*METRICS, *learner.extra_metrics), jnp.zeros(()))


def whole_pool(learner: Learner) -> jax.Array | None:
    settings = learner.settings
    return jnp.ones(settings.heads, bool) if isinstance(settings, EnsembleSettings) else None


def _fault(learner: Learner, method: str, fault: str) -> InputError:
    return InputError(f"In the learner '{learner.settings.kind}', `{method}` {fault}.")


def _shapes(state: Any) -> dict[str, str]:
    leaves = jax.tree.leaves_with_path(state)
    return {jax.tree_util.keystr(at): f"of shape {jnp.shape(x)}" for at, x in leaves}


def _key_from(observations: jax.Array) -> jax.Array:
    """For a policy that needs noise when its caller has no key: new observations, new noise."""
    return jax.random.key(observations.astype(jnp.float32).view(jnp.uint32).sum())


class Model(flax.struct.PyTreeNode):
    """Takes observations as the environment gives them, with any leading axes."""

    learner: Learner = flax.struct.field(pytree_node=False)
    state: LearnerState
    knobs: Knobs

    @classmethod
    def init(cls, learner: Learner, key: jax.Array, knobs: Knobs, scaling: Scaling) -> "Model":
        state = knobs.bound(learner).init(key)
        if not isinstance(state, LearnerState):
            raise _fault(learner, "init", "must return a fastfocus.LearnerState")
        return cls(learner, state.replace(scaling=scaling), knobs)

    def in_float32(self) -> "Model":
        exact = self.learner.settings.in_float32()
        return self.replace(learner=dataclasses.replace(self.learner, settings=exact))

    def without_moments(self) -> "Model":
        """Enough to act with, and less for a compiled program to carry."""
        return self.replace(state=self.state.replace(moments=None))

    def scaled(self, observations: jax.Array) -> jax.Array:
        assert self.state.scaling is not None
        return self.state.scaling(observations)

    @property
    def _weights(self) -> LearnerState:
        return self.state.replace(moments=None, scaling=None)

    def act(
        self, observations: jax.Array, key: jax.Array | None = None, explore: bool = False
    ) -> jax.Array:
        learner, key = (
            self.knobs.bound(self.learner),
            _key_from(observations) if key is None else key,
        )
        rows = self.scaled(observations).reshape(-1, learner.observation_size)
        actions = learner.act(key, self._weights, rows, explore)
        if jnp.shape(actions) != (wanted := (len(rows), learner.action_size)):
            raise _fault(learner, "act", f"gave the shape {jnp.shape(actions)}, not {wanted}")
        return actions.clip(-1, 1).reshape(*observations.shape[:-1], -1)

    def q(self, observations: jax.Array, actions: jax.Array, target: bool = False) -> jax.Array:
        """(heads, ...), of the critic or the `target` critic. The leading axes are broadcast."""
        learner, name = self.knobs.bound(self.learner), "target_q" if target else "q"
        shape = jnp.broadcast_shapes(observations.shape[:-1], actions.shape[:-1])
        rows = [
            jnp.broadcast_to(x, (*shape, x.shape[-1])).reshape(-1, x.shape[-1])
            for x in (self.scaled(observations), actions)
        ]
        q, pool = getattr(learner, name)(self._weights, *rows), whole_pool(learner)
        if q.shape[1:] != (len(rows[0]),) or (pool is not None and len(q) != len(pool)):
            raise _fault(learner, name, f"gave the shape {q.shape}, not (heads, rows)")
        return q.reshape(-1, *shape)

    def start_finetuning(self, key: jax.Array) -> LearnerState:
        state = self.knobs.bound(self.learner).start_finetuning(
            key, self.state.replace(scaling=None)
        )
        return self._next_state("start_finetuning", state)

    def update(
        self, key: jax.Array, batch: Batch, context: UpdateContext
    ) -> tuple[LearnerState, Metrics]:
        """One update while pretraining, or a round of them while fine-tuning."""
        learner, known = self.knobs.bound(self.learner), no_metrics(self.learner)
        batch = batch.replace(
            observations=self.scaled(batch.observations),
            next_observations=self.scaled(batch.next_observations),
        )
        step = learner.finetune if context.online else learner.update
        state, metrics = step(key, self.state.replace(scaling=None), batch, context)
        for name, value in metrics.items():
            if name not in known:
                raise _fault(
                    learner, "update", f"gave the metric '{name}'. Add it to extra_metrics"
                )
            if jnp.ndim(value):
                raise _fault(learner, "update", f"gave the metric '{name}', which is no scalar")
        metrics = {name: jnp.asarray(x, jnp.float32) for name, x in (known | metrics).items()}
        return self._next_state("update", state), metrics

    def _next_state(self, method: str, state: LearnerState) -> LearnerState:
        before, after = _shapes(self.state.replace(scaling=None)), _shapes(state)
        for name in before | after:
            old, new = (each.get(name, "missing") for each in (before, after))
            if old != new:
                fault = f"changed the state's layout: state{name} was {old}, and is now {new}"
                raise _fault(self.learner, method, fault)
        return state.replace(scaling=self.state.scaling)


def state_shapes(learner: Learner, knobs: Knobs) -> LearnerState:
    vector: Any = jax.ShapeDtypeStruct((learner.observation_size,), np.float32)

    def init(key: jax.Array, knobs: Knobs, scaling: Scaling) -> LearnerState:
        return Model.init(learner, key, knobs, scaling).state

    return jax.eval_shape(init, jax.random.key(0), knobs, Scaling(vector, vector))
