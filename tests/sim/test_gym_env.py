import gymnasium
import jax
import numpy as np
import pytest

import fastfocus
from fastfocus.sim.gym_env import GymEnv
from fastfocus.sim.tasks import find_task


@pytest.mark.parametrize("name", ["Hopper-v5", "Pendulum-v1", "PointMaze_UMaze-v3"])
def test_steps_as_gymnasium_does_even_after_losing_its_live_copies(name):
    env, fresh = GymEnv(name), GymEnv(name)
    actions = np.random.default_rng(0).uniform(-1, 1, (6, 3, env.action_size)).astype(np.float32)
    states = jax.vmap(env.reset)(jax.random.split(jax.random.key(0), 3))
    for action in actions[:-1]:
        states = jax.vmap(env.step)(states, action)
    states = jax.vmap(fresh.step)(states, actions[-1])
    for lane in range(3):
        plain = gymnasium.make(name)
        plain.reset(seed=int(states.hidden.seed[lane]))
        for action in actions[:, lane]:
            observation, reward, *_ = plain.step(action * plain.action_space.high)
        flat = gymnasium.spaces.flatten(plain.observation_space, observation)
        np.testing.assert_array_equal(states.observation[lane], flat.astype(np.float32))
        assert states.reward[lane] == np.float32(reward)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("CartPole-v1", "continuous"),
        ("Hoper-v5", "Did you mean 'Hopper-v5'"),
        ("this:Hopper-v5", "Unknown Gymnasium environment"),
    ],
)
def test_refusals(name, cause):
    with pytest.raises(fastfocus.InputError, match=cause):
        fastfocus.make_env(name)


def test_kitchen_either_works_or_is_refused_with_the_cause():
    try:
        assert fastfocus.make_env("FrankaKitchen-v1").action_size == 9
    except fastfocus.InputError as error:
        assert "MuJoCo 4.2" in str(error)


def test_d4rl_names_and_scores():
    task = find_task("walker2d-medium-replay-v2")
    assert task.id == "Walker2d-v4"
    assert (task.score(1.629008), task.score(4592.3)) == (0, pytest.approx(100))
    assert find_task("Pendulum-v1").score(5) is None
