"""A learner's state, and the interface that the loops drive it through."""

import operator
from collections.abc import Mapping
from typing import Any, Protocol

import flax.struct
import jax
import jax.numpy as jnp
import numpy as np
import optax

from fastfocus.agents import losses
from fastfocus.agents.networks import Networks, Params, Scaling
from fastfocus.agents.policy import Policy
from fastfocus.config.loading import settings_where
from fastfocus.config.settings import Agent, Config
from fastfocus.transitions import Batch

_ADAM = optax.scale_by_adam()


class Knobs(flax.struct.PyTreeNode):
    """One lane's values of the traced settings, as attributes: `knobs.polyak` is agent.polyak."""

    values: dict[str, Any]

    @classmethod
    def of(cls, config: Config) -> "Knobs":
        values = {}  # NumPy's, so that lanes can be stacked on the host.
        for name in settings_where(lambda each: each.traced):
            value = operator.attrgetter(name)(config)
            values[name.partition(".")[2]] = (np.int32 if type(value) is int else np.float32)(value)
        return cls(values)

    def __getattr__(self, name: str) -> jax.Array:
        if name not in vars(self).get("values", ()):
            raise AttributeError(f"There is no traced setting called '{name}'.")
        return self.values[name]

    def times(self, **factors: float) -> "Knobs":
        return Knobs(self.values | {name: self.values[name] * by for name, by in factors.items()})

    def rate(self, part: str) -> jax.Array:
        return getattr(self, f"{'critic' if part == 'value' else part}_rate")


class Model(flax.struct.PyTreeNode):
    """What acting and auditing need."""

    # By part: "actor" and "critic"; SAC's "temperature" and "multiplier"; IQL's "value".
    params: dict[str, Params]
    target: Params
    scaling: Scaling

    def policy(self, networks: Networks, observations: jax.Array) -> Policy:
        return networks.policy(self.params["actor"], self.scaling(observations))

    def q(self, networks: Networks, observations: jax.Array, actions: jax.Array) -> jax.Array:
        heads = networks.stacked(self.params["critic"])
        return networks.q(heads, self.scaling(observations), actions)

    def with_target_as_critic(self) -> "Model":
        return self.replace(params=self.params | {"critic": self.target})

    def scaled(self, batch: Batch) -> Batch:
        return batch.replace(
            observations=self.scaling(batch.observations),
            next_observations=self.scaling(batch.next_observations),
        )


class Learner(flax.struct.PyTreeNode):
    model: Model
    moments: dict[str, optax.OptState]

    @classmethod
    def start(cls, params: dict[str, Params], scaling: Scaling) -> "Learner":
        moments = {part: _ADAM.init(values) for part, values in params.items()}
        return cls(Model(params, params["critic"], scaling), moments)

    def descend(self, gradients: Mapping[str, Params], knobs: Knobs) -> "Learner":
        """One Adam step for each part that has a gradient."""
        params, moments = dict(self.model.params), dict(self.moments)
        for part, gradient in gradients.items():
            direction, moments[part] = _ADAM.update(gradient, moments[part])
            params[part] = optax.tree.add_scale(params[part], -knobs.rate(part), direction)
        return Learner(self.model.replace(params=params), moments)

    def move_target(self, knobs: Knobs) -> "Learner":
        critic, target = self.model.params["critic"], self.model.target
        target = optax.incremental_update(critic, target, knobs.polyak)
        return self.replace(model=self.model.replace(target=target))


class Metrics(flax.struct.PyTreeNode):
    """From one update. A learner leaves at 0 what it does not have."""

    q: jax.Array
    td_loss: jax.Array
    actor_loss: jax.Array
    entropy: jax.Array
    temperature: jax.Array
    gap: jax.Array
    multiplier: jax.Array
    value_loss: jax.Array

    @classmethod
    def zeros(cls) -> "Metrics":
        return cls(*jnp.zeros(8))


def cloning_loss(settings: Agent, policy: Policy, noise: jax.Array, batch: Batch) -> jax.Array:
    """The term that holds the policy near the batch's actions, before its weight."""
    own = policy.mode if settings.cloning_action == "mode" else policy.sample(noise)[0]
    cloned = batch.offline if settings.cloning_rows == "offline" else jnp.ones_like(batch.offline)
    return losses.cloning(own, batch.actions, cloned)


class Algorithm(Protocol):
    @property
    def networks(self) -> Networks: ...

    def init(self, key: jax.Array, scaling: Scaling) -> Learner: ...

    def pretrain(
        self, key: jax.Array, learner: Learner, batch: Batch, knobs: Knobs
    ) -> tuple[Learner, Metrics]:
        """One offline update."""

    def finetune(
        self, key: jax.Array, learner: Learner, batch: Batch, pool: jax.Array, knobs: Knobs
    ) -> tuple[Learner, Metrics]:
        """The updates of one online step, on a batch of (slices, rows).

        `pool` marks the heads that may form targets: (slices, heads), or (slices, rows, heads).
        """
