"""Fine-tuning, for one lane: act, store, draw a mixed batch, learn, and choose the next ratio.

A lane steps `online.envs` environments together, which is one *tick*. Steps are counted over all of
them: step t is that of environment t mod envs, and is row t of the replay buffer. The updates that
fall due during a tick are made when it is complete. So a chunk may end at any step, even inside a
tick, and the results do not depend on where chunks end.
"""

import dataclasses
import functools
import itertools
from collections.abc import Iterator
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from fastfocus import blocks
from fastfocus.agents.interface import Learner, LearnerState, Metrics, UpdateContext
from fastfocus.agents.model import Model, no_metrics
from fastfocus.blocks import lane_by_lane, when
from fastfocus.config.settings import Definition, Online, Road
from fastfocus.focus.pools import state_pools
from fastfocus.lanes.layout import any_lane, most_of_any_lane
from fastfocus.loop.online_state import LaneInputs, OnlineState, Pull, StepKeys
from fastfocus.randomness import Stream, key_for
from fastfocus.replay import road
from fastfocus.replay.balanced import TRAINING_ROWS, Balanced
from fastfocus.replay.buffer import BatchForm, Buffer, from_both, mixed_slices
from fastfocus.replay.mixing import Mixer, MixerState, MixingContext
from fastfocus.tasks.environment import Env, EnvState, restart_if_done
from fastfocus.transitions import Batch, Rewards, row_width

_Steps = TypeVar("_Steps", jax.Array, np.ndarray)
# The most updates or ticks in one chunk.
LONGEST_CHUNK = 1000
# Up to this time limit, a program with no branch looks back over a whole episode at every tick.
_LONGEST_FIXED_EPISODE = 4096


def _repaired(before: EnvState, after: EnvState) -> EnvState:
    """A step that broke the simulator is a time-out, and repeats what it failed to give."""
    seen, rewarded = jnp.isfinite(after.observation).all(), jnp.isfinite(after.reward)
    return after.replace(
        observation=jnp.where(seen, after.observation, before.observation),
        reward=jnp.where(rewarded, after.reward, before.reward),
        truncated=after.truncated | after.broken & ~after.terminated,
    )


@dataclasses.dataclass(frozen=True)
class OnlineLoop:
    online: Online
    road: Road
    learner: Learner
    env: Env
    rewards: Rewards
    mixer: Mixer
    dataset_rows: int
    longest_window: int
    # Of the audit that makes per-state pools.
    definition: Definition
    # Every lane of a program pays for these, so lanes that need them have a program of their own.
    balanced: bool = False
    per_state: bool = False
    # If given, every tick of a chunk must make this many rounds of updates. The program then has no
    # branch, at which an accelerator would wait for the host and copy the learner.
    rounds: int | None = None

    def _model(self, state: LearnerState, lane: LaneInputs) -> Model:
        return Model(self.learner, state, lane.knobs)

    def init(self, learner: LearnerState, lane: LaneInputs, pool: jax.Array | None) -> OnlineState:
        keys = jax.random.split(key_for(lane.seed, Stream.FINE_TUNING_START), 3)
        sizes, steps = (self.env.observation_size, self.env.action_size), self.online.steps
        others = jax.random.split(jax.random.fold_in(keys[0], 1), self.online.envs - 1)
        start = lane_by_lane(Model.start_finetuning)
        return OnlineState(
            learner=start(self._model(learner, lane), jax.random.fold_in(keys[1], 1)),
            env=jax.vmap(self.env.reset)(jnp.concatenate([keys[:1], others])),
            buffer=Buffer.empty(steps, row_width(*sizes), self.online.envs),
            mixer=self.mixer.init(lane.rule, self._context(keys[1], lane, jnp.int32(0))),
            pool=pool,
            balanced=Balanced.init(keys[2], sum(sizes), self.dataset_rows, steps)
            if self.balanced
            else None,
            metrics=no_metrics(self.learner),
        )

    def chunk(
        self,
        state: OnlineState,
        lane: LaneInputs,
        first: jax.Array,
        count: jax.Array,
        dataset: Buffer,
    ) -> tuple[OnlineState, Pull]:
        """`count` steps from `first`: the state, and the pull of each tick that they touch."""
        envs, end = self.online.envs, first + count

        def tick(number: jax.Array, carry: tuple[OnlineState, Pull]) -> tuple[OnlineState, Pull]:
            steps = number * envs + jnp.arange(envs)
            state = self.interact(carry[0], lane, steps, (first <= steps) & (steps < end))
            before = number * envs
            after = jnp.where(before + envs <= end, before + envs, before)
            state = self.learn(state, lane, before, after, dataset)
            mixer, pull = self._pull(state, lane, before, after, dataset)
            pulls = jax.tree.map(
                lambda log, x: log.at[number - first // envs].set(x), carry[1], pull
            )
            return state.replace(mixer=mixer), pulls

        pulls = jax.tree.map(lambda x: jax.lax.broadcast(x, [LONGEST_CHUNK]), Pull.none())
        return jax.lax.fori_loop(first // envs, (end - 1) // envs + 1, tick, (state, pulls))

    def stretches(self, first: int, count: int) -> Iterator[tuple["OnlineLoop", int, int]]:
        """Cuts steps into chunks whose ticks are alike: the program, first step and count of each.

        On a CPU a branch costs nothing, so one program takes them all.
        """
        if blocks.on_cpu():
            yield self, first, count
            return
        envs, end = self.online.envs, first + count
        starts = np.arange(first - first % envs, end, envs)
        rounds = (self._rounds(starts + envs) - self._rounds(starts)) * (starts + envs <= end)
        cuts = np.flatnonzero(np.diff(rounds, prepend=-1))
        edges = itertools.pairwise([*starts[cuts].clip(min=first).tolist(), end])
        for each, (start, stop) in zip(rounds[cuts].tolist(), edges, strict=True):
            yield dataclasses.replace(self, rounds=each), start, stop - start

    def interact(
        self, state: OnlineState, lane: LaneInputs, steps: jax.Array, active: jax.Array
    ) -> OnlineState:
        """One tick into the buffer. Only the `active` environments take their step."""
        act = functools.partial(self._act, self._model(state.learner, lane), lane.seed)
        env, after, rows = jax.vmap(act)(state.env, steps, active)
        ended = after.done & active
        buffer = state.buffer.add(rows.pack(), ended, active)
        if "returns" in self.learner.extra_columns(online=True):
            lengths, limit = after.steps * ended, self.env.episode_steps
            fixed = self.rounds is not None and limit <= _LONGEST_FIXED_EPISODE
            longest = limit if fixed else most_of_any_lane(lengths.max())
            buffer = buffer.fill_returns(steps, lengths, longest, self.rewards)
        balanced = state.balanced and state.balanced.admit(self.dataset_rows + steps, active)
        return state.replace(env=env, buffer=buffer, balanced=balanced)

    def _act(
        self, model: Model, seed: jax.Array, before: EnvState, step: jax.Array, active: jax.Array
    ) -> tuple[EnvState, EnvState, Batch]:
        """For one environment: its state to go on from, that before any reset, and the row."""
        keys, online, shape = StepKeys.at(seed, step), self.online, (self.env.action_size,)
        action = model.act(before.observation, keys.noise, explore=True)
        if online.random_warmup:
            random = jax.random.uniform(keys.random_action, shape, minval=-1)
            action = jnp.where(step < online.warmup, random, action)
        after = _repaired(before, self.env.step(before, action, active))
        row = Batch(
            observations=before.observation,
            actions=action,
            next_observations=after.observation,
            rewards=self.rewards(after.reward),
            masks=1.0 - after.terminated,
            returns=jnp.float32(-jnp.inf),
            offline=jnp.float32(0),
        )
        return restart_if_done(self.env, after, keys.reset), after, row

    def _learned(self, steps: _Steps) -> _Steps:
        """How many of a lane's first `steps` come after the warm-up."""
        return (steps - self.online.warmup).clip(min=0)

    def _rounds(self, steps: _Steps) -> _Steps:
        """How many rounds of updates are due after a lane's first `steps`."""
        return self._learned(steps) // self.online.steps_per_update

    def learn(
        self,
        state: OnlineState,
        lane: LaneInputs,
        before: jax.Array,
        after: jax.Array,
        dataset: Buffer,
    ) -> OnlineState:
        """The rounds of updates that fall due between these two counts of steps."""
        online, form = self.online, BatchForm.of(self.learner, online=True)
        shape = (online.utd, online.batch_size // online.utd)
        take = functools.partial(from_both, dataset, state.buffer)
        Carry = tuple[LearnerState, Metrics, Balanced | None, jax.Array]

        def one_round(slot: jax.Array, carry: Carry) -> Carry:
            learner, _, balanced, shares = carry
            number = self._rounds(before) + slot
            step = online.warmup + (number + 1) * online.steps_per_update - 1
            keys = StepKeys.at(lane.seed, step)
            if balanced is None:
                index = mixed_slices(keys.batch, dataset, state.buffer, state.mixer.ratio, shape)
            else:
                index = balanced.tree.sample(keys.batch, online.batch_size).reshape(shape)
            single = take(index, BatchForm(self.env.observation_size))
            batch = take(index, form)
            if balanced is not None:
                both = self._both_kinds(keys.rebalance, state, dataset, TRAINING_ROWS)
                scaled = self._model(learner, lane).scaled
                balanced = balanced.learn(scaled, (*both, single), index.ravel())
            given = learner, batch, single if self.per_state else None, state.pool, lane, step
            learner, metrics = lane_by_lane(self._update)(keys.update, *given)
            return learner, metrics, balanced, shares + batch.offline.mean()

        carry = state.learner, state.metrics, state.balanced, state.mixer.shares
        if self.rounds != 0:
            due = self.rounds or self._rounds(after) - self._rounds(before)
            carry = jax.lax.fori_loop(0, due, one_round, carry)
        learner, metrics, balanced, shares = carry
        age = state.mixer.age + self._learned(after) - self._learned(before)
        mixer = state.mixer.replace(age=age, shares=shares)
        return state.replace(learner=learner, metrics=metrics, balanced=balanced, mixer=mixer)

    def _update(
        self,
        key: jax.Array,
        learner: LearnerState,
        batch: Batch,
        audited: Batch | None,
        pool: jax.Array | None,
        lane: LaneInputs,
        step: jax.Array,
    ) -> tuple[LearnerState, Metrics]:
        """With per-state pools, `audited` holds the first step of each of the batch's rows."""
        model, pools = self._model(learner, lane), None
        if audited is not None:
            choose = functools.partial(state_pools, self.definition, model, size=lane.pool_size)
            pools = jax.lax.map(choose, audited) | (step >= lane.pool_until)
        elif pool is not None:
            pools = jax.lax.broadcast(pool, [self.online.utd]) | (step >= lane.pool_until)
        return model.update(key, batch, UpdateContext(True, step, pools))

    def _both_kinds(
        self, key: jax.Array, state: OnlineState, dataset: Buffer, count: int
    ) -> list[Batch]:
        """`count` offline rows, and as many online ones."""
        return [
            rows.batch(rows.draw(key, (count,)), BatchForm(self.env.observation_size))
            for rows, key in zip((dataset, state.buffer), jax.random.split(key), strict=True)
        ]

    def _context(self, key: jax.Array, lane: LaneInputs, step: jax.Array) -> MixingContext:
        online, learned = self.online, self._learned(step)
        return MixingContext(
            key=key,
            step=learned,
            progress=learned / max(online.steps - online.warmup, 1),
            argument=lane.argument,
            arms=jnp.array(self.road.arms),
            knobs=lane.knobs,
            dataset_share=self.dataset_rows / (self.dataset_rows + step.astype(jnp.float32)),
            longest_window=self.longest_window,
        )

    def _pull(
        self,
        state: OnlineState,
        lane: LaneInputs,
        before: jax.Array,
        after: jax.Array,
        dataset: Buffer,
    ) -> tuple[MixerState, Pull]:
        """Scores a period that this tick ended, if its rule reads the score, and updates the rule.

        A period that has had no update goes on.
        """
        rows_key, score_key, rule_key = jax.random.split(StepKeys.at(lane.seed, after - 1).pull, 3)
        mixer, period, complete = state.mixer, lane.knobs.period, after > before
        rounds = self._rounds(after) - self._rounds(after - mixer.age)
        over = jnp.where(period > 0, mixer.age >= period, state.buffer.last[before])
        ended = complete & over & (rounds > 0)
        wanted = ended & self.mixer.flag("scored", lane.rule)

        def score() -> jax.Array:
            batches = self._both_kinds(rows_key, state, dataset, self.road.rows)
            model, kappa = self._model(state.learner, lane).without_moments(), lane.knobs.kappa
            return lane_by_lane(self._score)(wanted, score_key, model, *batches, kappa)

        def update() -> MixerState:
            context = self._context(rule_key, lane, after)
            return self.mixer.update(mixer, lane.rule, ended, reward, context)

        reward = jnp.float32(jnp.nan)
        if any(rule.scored for rule in self.mixer.rules):
            reward = when(any_lane(wanted), score, reward)
        share = mixer.shares / jnp.maximum(rounds, 1)
        pull = Pull(ended, share if self.balanced else mixer.ratio, share, reward)
        due = any_lane(ended | self.mixer.flag("every_step", lane.rule) & complete)
        return when(due, update, mixer), pull

    def _score(
        self,
        wanted: jax.Array,
        key: jax.Array,
        model: Model,
        offline: Batch,
        online: Batch,
        kappa: jax.Array,
    ) -> jax.Array:
        return when(
            wanted,
            lambda: road.reward(key, model, offline, online, kappa),
            jnp.float32(jnp.nan),
        )
