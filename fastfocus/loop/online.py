"""Fine-tuning, for one lane: act, store, draw a mixed batch, learn, and choose the next ratio."""

import dataclasses

import flax.struct
import jax
import jax.numpy as jnp

from fastfocus.agents.learner import Algorithm, Knobs, Learner, Metrics, Model
from fastfocus.blocks import lane_by_lane
from fastfocus.config.settings import Online, Road
from fastfocus.focus.pools import state_pools
from fastfocus.loop.lanes import any_lane
from fastfocus.randomness import Stream, key_for
from fastfocus.replay import road
from fastfocus.replay.balanced import TRAINING_ROWS, Balanced, Estimator
from fastfocus.replay.buffer import Buffer, draw_rows, mixed_slices
from fastfocus.replay.mixing import Mixer, MixerState, MixingContext
from fastfocus.sim.interface import Env, State, restart_if_done
from fastfocus.transitions import Batch, Rewards, row_width

# The most steps in one chunk.
LONGEST_CHUNK = 1000


class Variant(flax.struct.PyTreeNode):
    """What makes this lane differ from the others of its program."""

    seed: jax.Array
    knobs: Knobs
    rule: jax.Array
    argument: jax.Array
    pool_size: jax.Array
    pool_until: jax.Array


class OnlineState(flax.struct.PyTreeNode):
    learner: Learner
    env: State
    buffer: Buffer
    mixer: MixerState
    pool: jax.Array
    balanced: Balanced | None


class Pull(flax.struct.PyTreeNode):
    """A period that ended with this step, if `ended`."""

    ended: jax.Array
    ratio: jax.Array
    # The offline share that its batches really had.
    share: jax.Array
    reward: jax.Array

    @classmethod
    def none(cls) -> "Pull":
        return cls(jnp.zeros((), bool), *jnp.zeros(3))


@dataclasses.dataclass(frozen=True)
class FineTuning:
    online: Online
    road: Road
    algorithm: Algorithm
    env: Env
    rewards: Rewards
    mixer: Mixer
    dataset_rows: int
    longest_window: int
    # Every lane of a program pays for these, so lanes that need them have a program of their own.
    balanced: bool = False
    per_state: bool = False

    def init(self, learner: Learner, variant: Variant, pool: jax.Array) -> OnlineState:
        keys = jax.random.split(key_for(variant.seed, Stream.FINE_TUNING_START), 3)
        sizes, steps = (self.env.observation_size, self.env.action_size), self.online.steps
        return OnlineState(
            learner=learner,
            env=self.env.reset(keys[0]),
            buffer=Buffer.empty(steps, row_width(*sizes)),
            mixer=self.mixer.init(variant.rule, self._context(keys[1], variant, jnp.int32(0))),
            pool=pool,
            balanced=Balanced.init(keys[2], sum(sizes), self.dataset_rows, steps)
            if self.balanced
            else None,
        )

    def chunk(
        self,
        state: OnlineState,
        variant: Variant,
        first: jax.Array,
        count: jax.Array,
        dataset: jax.Array,
    ) -> tuple[OnlineState, Metrics, Pull]:
        """`count` steps from `first`: the state, the last metrics, and each step's pull."""
        Carry = tuple[OnlineState, Metrics, Pull]

        def step(index: jax.Array, carry: Carry) -> Carry:
            act_key, key = jax.random.split(key_for(variant.seed, Stream.ONLINE, first + index))
            state, episode_ended = self.interact(act_key, carry[0], first + index)
            state, metrics, pull = self.learn(
                key, state, variant, first + index, episode_ended, dataset
            )
            return state, metrics, jax.tree.map(lambda log, x: log.at[index].set(x), carry[2], pull)

        pulls = jax.tree.map(lambda x: jax.lax.broadcast(x, [LONGEST_CHUNK]), Pull.none())
        return jax.lax.fori_loop(0, count, step, (state, Metrics.zeros(), pulls))

    def interact(
        self, key: jax.Array, state: OnlineState, step: jax.Array
    ) -> tuple[OnlineState, jax.Array]:
        """One environment step into the buffer. Also says whether it ended an episode."""
        noise_key, random_key, reset_key = jax.random.split(key, 3)
        online, shape = self.online, (self.env.action_size,)
        policy = state.learner.model.policy(self.algorithm.networks, state.env.observation)
        action, _ = policy.sample(jax.random.normal(noise_key, shape))
        if online.random_warmup:
            action = jnp.where(
                step < online.warmup, jax.random.uniform(random_key, shape, minval=-1), action
            )
        after = self.env.step(state.env, action)
        row = Batch(
            observations=state.env.observation,
            actions=action,
            next_observations=after.observation,
            rewards=self.rewards(after.reward),
            masks=1.0 - after.terminated,
            returns=jnp.float32(-jnp.inf),
            offline=jnp.float32(0),
        )
        buffer = state.buffer.add(row.pack()[None])
        if online.penalty:
            buffer = buffer.fill_returns(
                after.steps * after.done, self.env.episode_steps, self.rewards
            )
        state = state.replace(env=restart_if_done(self.env, after, reset_key), buffer=buffer)
        if state.balanced is not None:
            state = state.replace(balanced=state.balanced.admit(self.dataset_rows + step))
        return state, after.done

    def learn(
        self,
        key: jax.Array,
        state: OnlineState,
        variant: Variant,
        step: jax.Array,
        episode_ended: jax.Array,
        dataset: jax.Array,
    ) -> tuple[OnlineState, Metrics, Pull]:
        """One step's updates. In the warm-up a batch is drawn, but nothing changes."""
        online = self.online
        learning = step >= online.warmup
        batch_key, update_key, ratio_key, pull_key = jax.random.split(key, 4)
        shape = (online.utd, online.batch_size // online.utd)
        if state.balanced is None:
            rows = mixed_slices(batch_key, dataset, state.buffer, state.mixer.ratio, shape)
        else:
            rows, index = state.balanced.sample(batch_key, dataset, state.buffer, online.batch_size)
            state = self._rebalance(ratio_key, state, rows, index, dataset, learning)
        batch = self._unpack(rows.reshape(*shape, -1))
        learner, metrics = jax.lax.cond(
            learning,
            lambda: lane_by_lane(self._update)(
                update_key, state.learner, batch, state.pool, variant, step
            ),
            lambda: (state.learner, Metrics.zeros()),
        )
        mixer = state.mixer.replace(
            age=state.mixer.age + learning,
            shares=state.mixer.shares + learning * batch.offline.mean(),
        )
        state = state.replace(learner=learner, mixer=mixer)
        period = variant.knobs.period
        ended = learning & jnp.where(period > 0, mixer.age >= period, episode_ended)
        mixer, pull = self._pull(pull_key, state, variant, step, ended, dataset)
        return state.replace(mixer=mixer), metrics, pull

    def _unpack(self, rows: jax.Array) -> Batch:
        return Batch.unpack(rows, self.env.observation_size)

    def _update(
        self,
        key: jax.Array,
        learner: Learner,
        batch: Batch,
        pool: jax.Array,
        variant: Variant,
        step: jax.Array,
    ) -> tuple[Learner, Metrics]:
        if self.per_state:
            networks, size = self.algorithm.networks, variant.pool_size
            pools = jax.lax.map(
                lambda rows: state_pools(networks, learner.model, rows, size), batch
            )
        else:
            pools = jax.lax.broadcast(pool, [self.online.utd])
        pools |= step >= variant.pool_until
        return self.algorithm.finetune(key, learner, batch, pools, variant.knobs)

    def _both_kinds(
        self, key: jax.Array, state: OnlineState, dataset: jax.Array, count: int
    ) -> tuple[Batch, Batch]:
        offline_key, online_key = jax.random.split(key)
        offline = draw_rows(offline_key, dataset, (count,))
        return self._unpack(offline), self._unpack(state.buffer.sample(online_key, (count,)))

    def _rebalance(
        self,
        key: jax.Array,
        state: OnlineState,
        rows: jax.Array,
        index: jax.Array,
        dataset: jax.Array,
        learning: jax.Array,
    ) -> OnlineState:
        """Trains the density ratio, and scores again the rows just drawn."""
        balanced, scaling = state.balanced, state.learner.model.scaling
        assert balanced is not None
        batches = (*self._both_kinds(key, state, dataset, TRAINING_ROWS), self._unpack(rows))
        inputs = [jnp.hstack([scaling(batch.observations), batch.actions]) for batch in batches]
        unchanged = balanced.estimator, balanced.tree.priorities(index)
        estimator, priorities = jax.lax.cond(
            learning,
            lambda: lane_by_lane(Estimator.update)(balanced.estimator, *inputs),
            lambda: unchanged,
        )
        return state.replace(balanced=balanced.rescore(estimator, index, priorities))

    def _context(self, key: jax.Array, variant: Variant, step: jax.Array) -> MixingContext:
        online = self.online
        learned = jnp.maximum(step - online.warmup, 0)
        return MixingContext(
            key=key,
            step=learned,
            progress=learned / max(online.steps - online.warmup, 1),
            argument=variant.argument,
            arms=jnp.array(self.road.arms),
            knobs=variant.knobs,
            longest_window=self.longest_window,
        )

    def _pull(
        self,
        key: jax.Array,
        state: OnlineState,
        variant: Variant,
        step: jax.Array,
        ended: jax.Array,
        dataset: jax.Array,
    ) -> tuple[MixerState, Pull]:
        """Scores a period that ended, if the lane's rule reads the score, and updates the rule."""
        rows_key, score_key, rule_key = jax.random.split(key, 3)
        wanted = ended & self.mixer.flag("scored", variant.rule)

        def score() -> jax.Array:
            batches = self._both_kinds(rows_key, state, dataset, self.road.rows)
            model, kappa = state.learner.model, variant.knobs.kappa
            return lane_by_lane(self._score)(wanted, score_key, model, *batches, kappa)

        def update() -> MixerState:
            context = self._context(rule_key, variant, step + 1)
            return self.mixer.update(before, variant.rule, ended, reward, context)

        reward = jax.lax.cond(any_lane(wanted), score, lambda: jnp.float32(jnp.nan))
        before = state.mixer
        share = before.shares / jnp.maximum(before.age, 1)
        pull = Pull(ended, share if self.balanced else before.ratio, share, reward)
        due = any_lane(ended | self.mixer.flag("every_step", variant.rule))
        return jax.lax.cond(due, update, lambda: before), pull

    def _score(
        self,
        wanted: jax.Array,
        key: jax.Array,
        model: Model,
        offline: Batch,
        online: Batch,
        kappa: jax.Array,
    ) -> jax.Array:
        return jax.lax.cond(
            wanted,
            lambda: road.reward(key, self.algorithm.networks, model, offline, online, kappa),
            lambda: jnp.float32(jnp.nan),
        )
