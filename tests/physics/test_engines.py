"""Both engines against D4RL's own model, and against walls."""

import functools

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest

from fastfocus.physics.engines import make_engine
from fastfocus.tasks.antmaze.ant import ANT, near_walls, whole_maze
from fastfocus.tasks.antmaze.env import REST_POSE
from fastfocus.tasks.registry import find_task
from tests.support import DATA

RECORDED = np.load(DATA / "physics" / "transitions.npz")
MAZES = {"umaze": "antmaze-umaze", "medium": "antmaze-medium-play", "large": "antmaze-large-play"}
ENGINES = ("mujoco", "mjx")
ANTS = 288


@functools.cache
def engine(physics):
    return jax.jit(jax.vmap(make_engine(ANT, physics)))


def step(physics, maze, observations, actions, warmstart=None):
    walls = jax.vmap(functools.partial(near_walls, maze))(observations[:, :2])
    warmstart = jnp.zeros((ANTS, 14)) if warmstart is None else warmstart
    return engine(physics)(observations, warmstart, actions, walls, jnp.ones(ANTS, bool))


def errors(ours, theirs):
    return np.sqrt(np.square((ours - theirs) / RECORDED["scale"]).mean(1))


@pytest.mark.slow
@pytest.mark.parametrize("name", MAZES)
@pytest.mark.parametrize("physics", ENGINES)
def test_one_step_matches_d4rl(physics, name):
    maze = find_task(MAZES[name]).maze
    ours, _ = step(physics, maze, RECORDED[f"{name}/observations"], RECORDED[f"{name}/actions"])
    error = errors(ours, RECORDED[f"{name}/next_observations"])
    for kind in range(3):
        median, high = np.quantile(error[RECORDED[f"{name}/kind"] == kind], [0.5, 0.95])
        assert median <= 0.001
        assert high <= 0.01


def test_three_walls_act_as_the_whole_maze_does():
    maze = find_task(MAZES["large"]).maze
    observations, actions = RECORDED["large/observations"], RECORDED["large/actions"]
    model, whole = whole_maze(maze).compile(), []
    for observation, action in zip(observations, actions, strict=True):
        data = mujoco.MjData(model)
        data.qpos, data.qvel, data.ctrl = observation[:15], observation[15:], action
        mujoco.mj_step(model, data, ANT.substeps)
        whole.append(np.r_[data.qpos, data.qvel])
    assert errors(step("mujoco", maze, observations, actions)[0], np.array(whole)).max() < 1e-4


@pytest.mark.slow
@pytest.mark.parametrize("physics", ENGINES)
def test_no_torso_enters_a_wall(physics):
    """Ants are thrown from the middle of cells at faces, corners and seams, and kept pushing."""
    maze, random = find_task(MAZES["medium"]).maze, np.random.default_rng(0)
    angles = np.arange(ANTS) * np.pi / 8
    velocity = 3 * np.column_stack([np.cos(angles), np.sin(angles)])
    observations = np.tile(np.r_[REST_POSE, np.zeros(14)], (ANTS, 1)).astype(np.float32)
    observations[:, :2] = maze.centre(random.choice(maze.cells(".SGg"), ANTS))
    walls, warmstart, nearest = maze.centre(maze.cells("#")), None, np.full(ANTS, np.inf)
    for _ in range(40):
        observations[:, 15:17] = velocity
        actions = random.uniform(-1, 1, (ANTS, 8)).astype(np.float32)
        stepped, warmstart = step(physics, maze, observations, actions, warmstart)
        observations = np.array(stepped)
        assert np.isfinite(observations).all()
        beyond = np.maximum(np.abs(observations[:, None, :2] - walls) - 2, 0)
        gap = np.hypot(
            np.linalg.norm(beyond, axis=-1).min(1), np.maximum(observations[:, 2] - 2, 0)
        )
        nearest = np.minimum(nearest, gap)
    assert nearest.min() > 0.15  # The torso's radius is 0.25, and contacts are soft.
    assert (nearest < 1).mean() > 0.8


def test_a_nan_ant_leaves_the_others_alone_and_no_log_file(tmp_path):
    maze = find_task(MAZES["umaze"]).maze
    observations, actions = RECORDED["umaze/observations"], RECORDED["umaze/actions"].copy()
    clean, _ = step("mujoco", maze, observations, actions)
    actions[0] = np.nan
    dirty, _ = step("mujoco", maze, observations, actions)
    assert np.isnan(dirty[0]).all()
    np.testing.assert_array_equal(dirty[1:], clean[1:])
    assert not list(tmp_path.iterdir())
