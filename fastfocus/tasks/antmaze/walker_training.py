"""Trains the walker with SAC, to go from cell to cell among pillars.

It cannot see walls, so it must learn by feel to get past the corners that its route cuts. It is
rewarded for facing along x as it goes. D4RL's collector also moves without turning, and the data of
one that spins round is much harder to learn from.
"""

import functools
from collections.abc import Callable

import flax.struct
import jax
import jax.numpy as jnp

from fastfocus.agents.interface import LearnerState, Params, UpdateContext
from fastfocus.agents.model import Knobs, Model, whole_pool
from fastfocus.agents.sac import Sac
from fastfocus.blocks import select
from fastfocus.config.settings import Config, Data
from fastfocus.physics.callbacks import finished
from fastfocus.physics.engines import make_engine
from fastfocus.randomness import Stream, key_for
from fastfocus.replay.buffer import BatchForm, Buffer
from fastfocus.tasks.antmaze import walker
from fastfocus.tasks.antmaze.ant import ACTION_SECONDS, ANT
from fastfocus.tasks.antmaze.env import AntMaze
from fastfocus.tasks.antmaze.maze import NEIGHBOURS, Maze
from fastfocus.tasks.environment import EnvState
from fastfocus.tasks.rollouts import add_noise
from fastfocus.transitions import Batch, Scaling, row_width

ANTS = 32
UPDATES_PER_ROUND = 8
WARMUP_ROUNDS = 150
BATCH_SIZE = 256
# Metres a second. Going faster earns nothing, so the gait stays steady.
TOP_SPEED = 1.5
# At each step inside the cell that it was heading for, the chance that it heads for another.
TURN_CHANCE = 0.4
_PILLARS = Maze(("#######", "#.....#", "#.#.#.#", "#..S..#", "#.#.#.#", "#....G#", "#######"))
_CHUNK_ROUNDS = 100
_FEATURES = walker.NETWORKS.observation_size
_SAC = Sac(walker.NETWORKS.settings, _FEATURES, ANT.actions)
_KNOBS = Knobs.of(Config(agent=_SAC.settings))


class Ant(flax.struct.PyTreeNode):
    state: EnvState
    waypoint: jax.Array

    @property
    def direction(self) -> jax.Array:
        way = self.waypoint - self.state.observation[:2]
        return way / (jnp.linalg.norm(way) + 1e-8)


class Training(flax.struct.PyTreeNode):
    learner: LearnerState
    buffer: Buffer
    ants: Ant
    # Of the latest rounds, along the direction asked for.
    speed: jax.Array


def _waypoint(key: jax.Array, xy: jax.Array) -> jax.Array:
    """Somewhere in a cell next to that of `xy`."""
    cell_key, shift_key = jax.random.split(key)
    cells = _PILLARS.cell_at(xy) + jnp.array(NEIGHBOURS)
    is_floor = ~jnp.asarray(_PILLARS.walls)[cells[:, 0], cells[:, 1]]
    cell = jax.random.choice(cell_key, cells, p=is_floor / is_floor.sum())
    return _PILLARS.centre(cell) + jax.random.uniform(shift_key, (2,), minval=-1.2, maxval=1.2)


def _new_ant(env: AntMaze, key: jax.Array) -> Ant:
    state_key, waypoint_key, yaw_key = jax.random.split(key, 3)
    # It starts turned, as a wall would leave it.
    half_yaw, state = 0.4 * jax.random.normal(yaw_key), env.reset(state_key)
    turned = state.observation.at[3:7].set([jnp.cos(half_yaw), 0, 0, jnp.sin(half_yaw)])
    return Ant(state.replace(observation=turned), _waypoint(waypoint_key, turned[:2]))


def _walk(env: AntMaze, actor: Params, key: jax.Array, ant: Ant) -> tuple[Ant, Batch, jax.Array]:
    action_key, noise_key, turn_key, way_key, new_key = jax.random.split(key, 5)
    seen = walker.features(ant.state.observation, ant.direction)
    action = add_noise(noise_key, walker.act(action_key, actor, seen), Data.noise)
    state, new = env.step(ant.state, action), _new_ant(env, new_key)
    xy = state.observation[:2]
    there = (_PILLARS.cell_at(xy) == _PILLARS.cell_at(ant.waypoint)).all()
    turns = there & jax.random.bernoulli(turn_key, TURN_CHANCE)
    after = Ant(state, jnp.where(turns, _waypoint(way_key, xy), ant.waypoint))

    velocity = (state.observation - ant.state.observation)[:2] / ACTION_SECONDS
    speed = velocity @ ant.direction
    drift = jnp.linalg.norm(velocity - speed * ant.direction)
    facing, _, upright = jnp.diag(walker.torso_axes(state.observation))
    fallen = upright < 0.3
    row = Batch(
        observations=seen,
        actions=action,
        next_observations=walker.features(state.observation, after.direction),
        rewards=jnp.minimum(speed, TOP_SPEED) - 0.2 * drift + (upright + facing) / 2,
        masks=1.0 - fallen,
        returns=jnp.zeros(()),
        offline=jnp.zeros(()),
    )
    return select(fallen | (state.steps >= env.episode_steps), new, after), row, speed


def _round(env: AntMaze, seed: int, number: jax.Array, now: Training) -> Training:
    walk_key, learn_key = jax.random.split(key_for(seed, Stream.WALKER, number + 1))
    walk = functools.partial(_walk, env, now.learner.params["actor"])
    ants, rows, speeds = jax.vmap(walk)(jax.random.split(walk_key, ANTS), now.ants)
    buffer = now.buffer.add(rows.pack(), jnp.ones(ANTS, bool))  # No row is joined to another.

    def update(index: jax.Array, learner: LearnerState) -> LearnerState:
        batch_key, update_key = jax.random.split(jax.random.fold_in(learn_key, index))
        batch = buffer.batch(buffer.draw(batch_key, (BATCH_SIZE,)), BatchForm(_FEATURES))
        context = UpdateContext(False, index, whole_pool(_SAC))
        return Model(_SAC, learner, _KNOBS).update(update_key, batch, context)[0]

    updates = jnp.where(number < WARMUP_ROUNDS, 0, UPDATES_PER_ROUND)
    learner = jax.lax.fori_loop(0, updates, update, now.learner)
    return Training(learner, buffer, ants, 0.99 * now.speed + 0.01 * speeds.mean())


def train(steps: int, seed: int, physics: str, report: Callable[[int, float], None]) -> Params:
    """The actor after about `steps` environment steps. Reports the steps done and the speed."""
    env = AntMaze(_PILLARS, make_engine(ANT, physics), episode_steps=300)
    rounds = -(-steps // ANTS)

    @jax.jit
    def start() -> Training:
        learner_key, ants_key = jax.random.split(key_for(seed, Stream.WALKER))
        unscaled = Scaling(jnp.zeros(_FEATURES), jnp.ones(_FEATURES))
        return Training(
            Model.init(_SAC, learner_key, _KNOBS, unscaled).state,
            Buffer.empty(rounds * ANTS, row_width(_FEATURES, env.action_size)),
            jax.vmap(functools.partial(_new_ant, env))(jax.random.split(ants_key, ANTS)),
            jnp.zeros(()),
        )

    @functools.partial(jax.jit, donate_argnums=0)
    def chunk(now: Training, first: int, last: int) -> Training:
        return jax.lax.fori_loop(first, last, functools.partial(_round, env, seed), now)

    now = start()
    for first in range(0, rounds, _CHUNK_ROUNDS):
        last = min(first + _CHUNK_ROUNDS, rounds)
        now = finished(chunk(now, first, last))
        report(min(last * ANTS, steps), float(now.speed))
    return now.learner.params["actor"]
