import brax.envs
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import fastfocus
from fastfocus.tasks.registry import MAZE_TASKS, find_task, from_description

KEYS = jax.random.split(jax.random.key(0), 200)
GOALS = {"umaze": (0, 8), "medium": (20, 20), "large": (32, 24)}


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in MAZE_TASKS if name != "antmaze-short-u"])
def test_every_d4rl_task_resets_and_steps(name):
    env = fastfocus.make_env(f"{name}-v2", physics="mujoco")
    first, state = jax.jit(jax.vmap(lambda key: (s := env.reset(key), env.step(s, jnp.ones(8)))))(
        KEYS
    )
    assert env.episode_steps == (700 if "umaze" in name else 1000)
    assert state.observation.shape == (200, 29)
    assert np.isfinite(state.observation).all() and not state.done.any()
    offsets = first.hidden.goal - np.array(GOALS[name.split("-")[1]])
    assert 0 <= offsets.min() < 0.2 and 1.3 < offsets.max() <= 1.5
    assert np.abs(first.observation[:, :3] - np.array([0, 0, 0.75])).max() <= 0.1
    assert first.observation[:, 15:].std() == pytest.approx(0.1, rel=0.05)
    assert len(np.unique(first.observation[:, 0])) == 200


@pytest.mark.slow
def test_the_default_task_has_a_fixed_goal():
    task = find_task("antmaze-short-u")
    assert from_description(task.describe()) == task
    goals = jax.vmap(fastfocus.make_env(task.name).reset)(KEYS).hidden.goal
    assert np.unique(goals, axis=0).tolist() == [[0, 8]]


def test_wsrl_goal_is_moved_and_floored():
    ours, theirs = (
        jax.vmap(fastfocus.make_env("antmaze-umaze", goal=goal).reset)(KEYS).hidden.goal
        for goal in ("d4rl", "wsrl")
    )
    np.testing.assert_allclose(theirs, np.maximum(ours - 1, 0))


def test_arrival_terminates_and_a_time_out_keeps_its_observation():
    short, long = (fastfocus.make_env("antmaze-umaze", "mujoco", episode_steps=n) for n in (1, 9))
    start = short.reset(KEYS[0])
    timed_out, going = short.step(start, jnp.ones(8)), long.step(start, jnp.ones(8))
    assert timed_out.truncated and not timed_out.terminated and not going.done
    np.testing.assert_array_equal(timed_out.observation, going.observation)
    near = start.replace(observation=start.observation.at[:2].set(start.hidden.goal + 0.2))
    arrived = short.step(near, jnp.zeros(8))
    assert (arrived.reward, arrived.terminated, arrived.truncated) == (1, True, False)


def test_own_maze_as_saved_on_windows(tmp_path):
    path = tmp_path / "my mäze.txt"
    path.write_bytes(b"\xef\xbb\xbf#####\r\n#G..# \r\n###S#\r\n#####\r\n\r\n")
    task = find_task(str(path))
    assert from_description(task.describe()) == task
    env = fastfocus.make_env(str(path), "mujoco")
    state = env.reset(KEYS[0])
    assert np.abs(state.hidden.goal - np.array([-8 + 0.75, -4 + 0.75])).max() <= 0.75
    for _ in range(5):
        state = env.step(state.replace(observation=state.observation.at[15].set(5)), jnp.zeros(8))
    assert 0.5 < state.observation[0] < 2


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("####\n#SG#\n###", "line 3"),
        ("####\n#Sx#\n####", "'x' is not a maze cell"),
        ("####\n#S.#\n####", "exactly one G"),
        ("", "exactly one S"),
        ("####\n#SG.\n####", "closed"),
        ("#####\n#S#G#\n#####", "cannot be reached"),
    ],
)
def test_bad_maze_names_the_cause(tmp_path, text, cause):
    (tmp_path / "maze.txt").write_text(text)
    with pytest.raises(fastfocus.InputError, match=cause):
        fastfocus.make_env("maze.txt")


def test_misspelt_task_gets_the_nearest():
    with pytest.raises(fastfocus.InputError, match="antmaze-medium-play"):
        fastfocus.make_env("antmaze-meduim-play")


@pytest.mark.slow
def test_brax_wrappers_drive_it():
    env = fastfocus.BraxEnv("antmaze-umaze", "mujoco")
    assert isinstance(env, brax.envs.Env)
    wrapped = brax.envs.training.wrap(env, episode_length=3)
    state, step, done = (
        wrapped.reset(jax.random.split(jax.random.PRNGKey(0), 4)),
        jax.jit(wrapped.step),
        [],
    )
    for _ in range(4):
        state = step(state, jnp.zeros((4, 8)))
        done.append(state.done[0])
    assert done == [0, 0, 1, 0]
    assert state.obs.shape == (4, env.observation_size)
