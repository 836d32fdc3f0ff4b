"""The actor and the critic ensemble of SAC and IQL."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, TypeVar

import flax.linen as nn
import jax
import jax.numpy as jnp

from fastfocus import blocks
from fastfocus.agents import half_precision, layer_norm
from fastfocus.agents.gaussian import Gaussian
from fastfocus.agents.interface import Params
from fastfocus.agents.network_settings import NetworkSettings
from fastfocus.blocks import map_blocks

Result = TypeVar("Result")
_GAIN = math.sqrt(2)


def _initializer(settings: NetworkSettings, gain: float) -> nn.initializers.Initializer:
    if settings.initializer == "xavier":
        return nn.initializers.xavier_uniform()
    return nn.initializers.orthogonal(gain)


def _output(size: int, name: str, settings: NetworkSettings, bias: float = 0.0) -> nn.Dense:
    init, start = _initializer(settings, settings.output_gain), nn.initializers.constant(bias)
    # Q is near -500, where reduced precision steps by whole numbers.
    return nn.Dense(size, kernel_init=init, bias_init=start, precision="highest", name=name)


class Trunk(nn.Module):
    widths: tuple[int, ...]
    settings: NetworkSettings
    normalised: bool
    dropout: float = 0.0

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        in_16_bits = self.normalised and self.settings.in_16_bits and not self.dropout
        if in_16_bits and not self.is_initializing():
            return half_precision.trunk(self.settings.precision, self.variables["params"], x)
        if self.normalised and blocks.on_cpu() and not (self.dropout or self.is_initializing()):
            return layer_norm.trunk(self.variables["params"], x)
        for layer, width in enumerate(self.widths):
            gain = self.settings.last_gain if layer == len(self.widths) - 1 else _GAIN
            x = nn.Dense(width, kernel_init=_initializer(self.settings, gain))(x)
            x = nn.relu(nn.LayerNorm(half_precision.NORM_EPSILON)(x) if self.normalised else x)
            x = nn.Dropout(self.dropout, deterministic=False)(x)
        return x


class Head(nn.Module):
    """One number for each row: a critic head, or a value network."""

    settings: NetworkSettings

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        settings, rows = self.settings, x.reshape(-1, x.shape[-1])
        if settings.in_16_bits and not self.is_initializing():
            trunk, output = (self.variables["params"][part] for part in ("trunk", "output"))
            q = half_precision.trunk(settings.precision, trunk, x, output["kernel"][:, 0])
            return (q + output["bias"])[..., 0]
        features = Trunk(settings.critic_hidden, settings, settings.layer_norm, name="trunk")(rows)
        return _output(1, "output", settings)(features).reshape(x.shape[:-1])


class Actor(nn.Module):
    settings: NetworkSettings
    action_size: int
    squashed: bool
    dropout: float = 0.0

    @nn.compact
    def __call__(self, observations: jax.Array) -> Gaussian:
        settings, size = self.settings, self.action_size
        normalised = settings.layer_norm and settings.actor_layer_norm
        trunk = Trunk(settings.actor_hidden, settings, normalised, self.dropout, name="trunk")
        features = trunk(observations)
        mean = _output(size, "output", settings)(features)
        if settings.state_std:
            log_std = _output(size, "spread", settings, settings.initial_log_std)(features)
        else:
            start = nn.initializers.constant(settings.initial_log_std)
            log_std = self.param("log_std", start, (size,))
        if not self.squashed:
            return Gaussian(jnp.tanh(mean), log_std.clip(-5, 2), squashed=False)
        return Gaussian(mean, log_std.clip(math.log(1e-5), math.log(10)))


@dataclasses.dataclass(frozen=True)
class Networks:
    """Applies parameters to scaled observations.

    A critic's parameters have a leading axis of heads, except a shared output layer. `stacked`
    gives that layer the axis too, and the methods that take `heads` take that form.
    """

    settings: NetworkSettings
    observation_size: int
    action_size: int
    # See `Gaussian.squashed`.
    squashed: bool = True

    @property
    def width(self) -> int:
        return max(self.settings.critic_hidden)

    def init_actor(self, key: jax.Array) -> Params:
        actor = Actor(self.settings, self.action_size, self.squashed)
        return actor.init(key, jnp.zeros(self.observation_size))["params"]

    def init_head(self, key: jax.Array, inputs: int) -> Params:
        return Head(self.settings).init(key, jnp.zeros(inputs))["params"]

    def init_critic(self, key: jax.Array) -> Params:
        keys = jax.random.split(key, self.settings.heads)
        inputs = self.observation_size + self.action_size
        # Not vmap: two batched QR factorisations at once deadlock jaxlib's CPU thread pool.
        heads = jax.lax.map(lambda key: self.init_head(key, inputs), keys)
        return self.unstacked(heads, lambda output: output[0])

    def policy(
        self, actor: Params, observations: jax.Array, dropout: float = 0.0, key: Any = None
    ) -> Gaussian:
        """With `dropout`, `key` draws the units that are dropped."""
        module = Actor(self.settings, self.action_size, self.squashed, dropout)
        policy = module.apply(
            {"params": actor}, observations, rngs={"dropout": key} if dropout else None
        )
        assert isinstance(policy, Gaussian)
        return policy

    def head(self, head: Params, inputs: jax.Array) -> jax.Array:
        return jnp.asarray(Head(self.settings).apply({"params": head}, inputs))

    def head_q(self, head: Params, observations: jax.Array, actions: jax.Array) -> jax.Array:
        """One head's Q. Observations are broadcast over the leading axes of `actions`."""
        observations = jnp.broadcast_to(observations, (*actions.shape[:-1], self.observation_size))
        return self.head(head, jnp.concatenate([observations, actions], axis=-1))

    def q(self, critic: Params, observations: jax.Array, actions: jax.Array) -> jax.Array:
        """Q of shape (heads, ..., rows)."""
        heads = self.stacked(critic)
        return self.each(lambda head: self.head_q(head, observations, actions), heads, actions)

    def each(self, function: Callable[[Any], Result], heads: Any, actions: jax.Array) -> Result:
        """Maps over heads a function that applies one to all of `actions`."""
        return map_blocks(function, heads, math.prod(actions.shape[:-1]) * self.width)

    def stacked(self, critic: Params, chosen: jax.Array | None = None) -> Params:
        """All heads, or the `chosen` ones, each with its output layer."""
        if self.settings.shared_output:
            count = self.settings.heads
            output = jax.tree.map(lambda x: jax.lax.broadcast(x, [count]), critic["output"])
            critic = {**critic, "output": output}
        return critic if chosen is None else jax.tree.map(lambda x: x[chosen], critic)

    def unstacked(
        self, heads: Params, merge: Callable[[jax.Array], jax.Array] = lambda x: x.sum(0)
    ) -> Params:
        """Turns a gradient for `stacked(critic)` into one for `critic`."""
        if not self.settings.shared_output:
            return heads
        return {**heads, "output": jax.tree.map(merge, heads["output"])}
