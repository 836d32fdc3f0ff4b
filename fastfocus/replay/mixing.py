"""Rules that choose a lane's offline share, one period at a time."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import flax.struct
import jax
import jax.numpy as jnp

from fastfocus import code_hashes
from fastfocus.agents.model import Knobs
from fastfocus.blocks import select
from fastfocus.config.variants import MIXING_NAMES, add_name
from fastfocus.replay.road import Bandit


class MixingContext(flax.struct.PyTreeNode):
    key: jax.Array
    # Steps since the warm-up ended, and the share of all such steps that they make.
    step: jax.Array
    progress: jax.Array
    # The number after the rule's colon; NaN if there is none.
    argument: jax.Array
    # road.arms
    arms: jax.Array
    knobs: Knobs
    # The dataset's share of all the transitions so far, offline and online.
    dataset_share: jax.Array
    longest_window: int = flax.struct.field(pytree_node=False)


@dataclasses.dataclass(frozen=True)
class Rule:
    # context -> (state, first ratio)
    init: Callable[[MixingContext], tuple[Any, Any]]
    # (state, ROAD's reward for the period that ended, context) -> (state, next ratio)
    update: Callable[[Any, jax.Array, MixingContext], tuple[Any, Any]]
    # Whether `update` reads the reward, which costs forward passes. If not, it is given NaN.
    scored: bool = False
    # Whether it reads `progress`, so that a longer run would have gone differently.
    uses_progress: bool = False
    # Whether to update whenever the environments have stepped, and not only when a period ends.
    every_step: bool = False

    def code(self) -> str:
        """A hash that changes when the rule does."""
        if getattr(self.update, "__module__", None) == __name__:
            return code_hashes.of_modules(__name__, "fastfocus.replay.balanced")
        return code_hashes.of_functions(self.init, self.update)


def _stateless(ratio: Callable[[MixingContext], Any], **options: bool) -> Rule:
    return Rule(lambda now: (None, ratio(now)), lambda _, __, now: (None, ratio(now)), **options)


def _decreasing(context: MixingContext) -> jax.Array:
    return context.arms.max() - context.progress * jnp.ptp(context.arms)


def _road_arm(bandit: Bandit, context: MixingContext) -> jax.Array:
    return bandit.choose(len(context.arms), context.knobs.window, context.knobs.exploration)


def _road_init(context: MixingContext) -> tuple[Bandit, jax.Array]:
    bandit = Bandit.init(context.longest_window)
    return bandit, context.arms[_road_arm(bandit, context)]


def _road_update(
    bandit: Bandit, reward: jax.Array, context: MixingContext
) -> tuple[Bandit, jax.Array]:
    bandit = bandit.update(_road_arm(bandit, context), reward)
    return bandit, context.arms[_road_arm(bandit, context)]


RULES = {
    "none": _stateless(lambda _: 0.0),
    "road": Rule(_road_init, _road_update, scored=True),
    "fixed": _stateless(lambda context: context.argument),
    "uniform": _stateless(lambda context: jax.random.choice(context.key, context.arms)),
    "decreasing": _stateless(_decreasing, uses_progress=True, every_step=True),
    # Balanced replay draws by priority and has no ratio.
    "balanced": _stateless(lambda _: jnp.nan),
    "proportional": _stateless(lambda context: context.dataset_share, every_step=True),
}
_BUILT_IN = len(RULES)


def register_mixing(
    name: str,
    init: Callable[[MixingContext], tuple[Any, Any]],
    update: Callable[[Any, jax.Array, MixingContext], tuple[Any, Any]],
    *,
    scored: bool = True,
    uses_progress: bool = True,
) -> None:
    """Makes `name` a mixing rule. Both functions are traced by JAX and return (state, ratio).

    Pass `scored=False` if `update` ignores the reward, and `uses_progress=False` if neither reads
    `context.progress`: the first saves time, and the second lets a run be extended.
    """
    add_name(MIXING_NAMES, name, _BUILT_IN)
    RULES[name] = Rule(init, update, scored, uses_progress)


class MixerState(flax.struct.PyTreeNode):
    # By rule. A lane keeps the state of every rule in its program, and reads only its own.
    states: dict[str, Any]
    ratio: jax.Array
    # Environment steps in the current period, and the sum of its batches' offline shares.
    age: jax.Array
    shares: jax.Array


@dataclasses.dataclass(frozen=True)
class Mixer:
    """Runs several rules in one program; a lane's rule is an index into `names`."""

    names: tuple[str, ...]
    rules: tuple[Rule, ...]
    # So that a rule whose global values have changed is compiled again.
    code: tuple[str, ...]

    @classmethod
    def of(cls, names: Sequence[str]) -> "Mixer":
        rules = tuple(RULES[name] for name in names)
        return cls(tuple(names), rules, tuple(rule.code() for rule in rules))

    def flag(self, name: str, index: jax.Array) -> jax.Array:
        return jnp.array([getattr(rule, name) for rule in self.rules])[index]

    def _gather(self, index: jax.Array, results: list[tuple[Any, Any]]) -> tuple[Any, jax.Array]:
        states, ratios = zip(*results, strict=True)
        ratio = jnp.array(ratios, jnp.float32)[index].clip(0, 1)
        return dict(zip(self.names, states, strict=True)), ratio

    def init(self, index: jax.Array, context: MixingContext) -> MixerState:
        states, ratio = self._gather(index, [rule.init(context) for rule in self.rules])
        return MixerState(states, ratio, jnp.zeros((), jnp.int32), jnp.zeros(()))

    def update(
        self,
        state: MixerState,
        index: jax.Array,
        ended: jax.Array,
        reward: jax.Array,
        context: MixingContext,
    ) -> MixerState:
        results = [
            rule.update(state.states[name], reward, context)
            for name, rule in zip(self.names, self.rules, strict=True)
        ]
        due = ended | self.flag("every_step", index)
        states, ratio = select(due, self._gather(index, results), (state.states, state.ratio))
        return MixerState(states, ratio, state.age * ~ended, state.shares * ~ended)
