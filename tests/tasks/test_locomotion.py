"""HalfCheetah, Hopper and Walker2d, against Gymnasium's own."""

import dataclasses
import functools

import jax
import numpy as np
import pytest

import fastfocus
from benchmarks import references
from fastfocus.tasks.gym.task import GymTask
from fastfocus.tasks.locomotion.robots import runner
from fastfocus.tasks.registry import find_task
from tests.support import replay_of, tiny

ROBOTS = list(references.GYMNASIUM_IDS)
recorded = functools.cache(lambda robot: references.runner_steps(robot, 1000))


@pytest.mark.parametrize(
    ("robot", "masses"),
    [
        ("halfcheetah", [6.3603, 1.5352, 1.5809, 1.0692, 1.4256, 1.1789, 0.8499]),
        ("hopper", [3.5343, 3.9270, 2.7143, 5.0894]),
        ("walker2d", [3.5343, *[3.9270, 2.7143, 2.9405] * 2]),
    ],
)
def test_masses_are_those_of_mujoco_py(robot, masses, tmp_path):
    assert runner(robot).robot.spec().compile().body_mass[1:] == pytest.approx(masses, abs=1e-4)
    assert not list(tmp_path.iterdir())  # No warning was logged.


@pytest.mark.slow
@pytest.mark.parametrize("robot", ROBOTS)
def test_a_step_of_the_c_engine_is_gymnasiums(robot):
    theirs = recorded(robot)
    ours = references.our_steps(robot, "mujoco", theirs)
    np.testing.assert_allclose(ours.observation, theirs.after, rtol=0, atol=1e-5)
    np.testing.assert_allclose(ours.reward, theirs.rewards, rtol=0, atol=1e-5)
    np.testing.assert_array_equal(ours.terminated, theirs.terminated)
    assert theirs.terminated.any() == (robot != "halfcheetah")


@pytest.mark.slow
@pytest.mark.parametrize("robot", ROBOTS)
def test_a_step_of_mjx_is_close(robot):
    theirs = recorded(robot)
    ours = references.our_steps(robot, "mjx", theirs)
    errors = references.runner_errors(ours, theirs)
    assert np.median(errors) <= 0.005 and np.quantile(errors, 0.95) <= 0.05
    np.testing.assert_array_equal(ours.terminated, theirs.terminated)


@pytest.mark.slow
@pytest.mark.parametrize("robot", ROBOTS)
def test_starts_are_spread_as_gymnasiums(robot):
    env, theirs = fastfocus.make_env(f"{robot}-medium-v2"), references.gymnasium_env(robot)
    ours = jax.vmap(env.reset)(jax.random.split(jax.random.key(0), 1000)).observation
    starts = np.array([theirs.reset(seed=seed)[0] for seed in range(1000)])
    assert (np.abs(ours.mean(0) - starts.mean(0)) < 0.2 * starts.std(0)).all()
    np.testing.assert_allclose(ours.std(0), starts.std(0), rtol=0.15)
    assert env.episode_steps == theirs.spec.max_episode_steps


def test_velocities_are_clipped_only_in_the_observation():
    env, theirs = (
        fastfocus.make_env("walker2d-random"),
        references.gymnasium_env("walker2d").unwrapped,
    )
    theirs.reset(seed=0)
    state, fastest = env.state_at(theirs.data.qpos, theirs.data.qvel), 0
    for _ in range(8):
        state, expected = env.step(state, -np.ones(6)), theirs.step(-np.ones(6))[0]
        fastest = max(fastest, np.abs(theirs.data.qvel).max())
    assert fastest > 15
    np.testing.assert_allclose(state.observation, expected, atol=1e-3)


@pytest.mark.slow
def test_random_data_is_of_whole_episodes():
    data = fastfocus.load_dataset(
        fastfocus.generate_dataset("hopper-random-v2", rows=40_000, quiet=True)
    )
    assert (data.origin, data.task.name, len(data)) == ("generated", "hopper-random", 40_000)
    assert (data.masks[data.last][:-1] == 0).all() and data.disorder is None
    assert np.abs(data.observations[1:][data.last[:-1], 1:]).max() <= 5e-3
    assert data.actions.std() == pytest.approx(3**-0.5, rel=0.01)


BRIEF = {"dataset": None, "env": "hopper-random-v2", "data.rows": 500, "task.episode_steps": 30}


@pytest.mark.slow
def test_a_runs_replay_buffer_and_policy_become_data():
    rules = {"task.reward_scale": 1000, "task.reward_by_returns": True, "online.envs": 2}
    run = tiny("run", **BRIEF, **rules)
    assert run.evaluations["score"] == pytest.approx(
        (run.evaluations["return"] + 20.272305) / 32.545723
    )
    data, stored = (
        fastfocus.load_dataset(fastfocus.generate_dataset(replay=run, quiet=True)),
        replay_of(run),
    )
    order = np.r_[0:60:2, 1:60:2]
    np.testing.assert_array_equal(data.observations, stored.observations[0, order])
    np.testing.assert_array_equal(data.masks, stored.masks[0, order])
    assert data.last[29] and data.disorder is None
    env = fastfocus.make_env("hopper-random")
    first = env.state_at(np.r_[0, data.observations[0, :5]], data.observations[0, 5:])
    assert data.rewards[0] == pytest.approx(
        float(env.step(first, data.actions[0]).reward), abs=1e-5
    )
    assert (
        len(fastfocus.load_dataset(fastfocus.generate_dataset(policy=run, rows=300, quiet=True)))
        == 300
    )
    with pytest.raises(fastfocus.InputError, match="--noise does not apply"):
        fastfocus.generate_dataset(replay=run, noise=0.1)


@pytest.mark.slow
def test_a_stored_run_keeps_gymnasiums_environment(monkeypatch):
    """D4RL's names used to select it."""
    path = fastfocus.generate_dataset("hopper-random", rows=500, quiet=True)
    given = BRIEF | {"dataset": path, "env": "hopper-medium-v2", "online.steps": 0}
    del given["data.rows"]
    old = GymTask("hopper-medium", "Hopper-v4")
    with monkeypatch.context() as patch:
        patch.setattr("fastfocus.datasets.loading.find_task", lambda _: old)
        run = tiny("run", **given)
    assert dataclasses.astuple(find_task("hopper-medium-v2")) == ("hopper-medium", "hopper")
    fork = fastfocus.finetune_run(run, env="hopper-medium-v2", online={"steps": 12}, quiet=True)
    assert run.manifest.task == fork.manifest.task == old
