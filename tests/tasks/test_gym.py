import importlib.util
import os
import subprocess
import sys

import gymnasium
import jax
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Tuple

import fastfocus
from fastfocus.tasks.gym import starting
from fastfocus.tasks.gym.env import GymEnv
from fastfocus.tasks.registry import find_task
from tests.support import command_line, finish, replay_of
from tests.toys import BRIEF, register, still_data

KEY = jax.random.key(0)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["Hopper-v5", "Pendulum-v1", "PointMaze_UMaze-v3"])
def test_steps_as_gymnasium_does_from_live_old_and_recalled_states(name):
    env, fresh = (GymEnv(name, lambda: starting.make(find_task(name)), None) for _ in range(2))
    actions = np.random.default_rng(0).uniform(-1, 1, (6, 3, env.action_size)).astype(np.float32)
    states = jax.vmap(env.reset)(jax.random.split(KEY, 3))
    for action in actions[:-1]:
        states = jax.vmap(env.step)(states, action)
    revived = fresh.revived(states, lambda lane: actions[:-1, lane])
    np.testing.assert_array_equal(revived.hidden.trail, states.hidden.trail)
    ends = [jax.vmap(each.step)(states, actions[-1]) for each in (env, env, fresh)]
    for lane in range(3):
        plain = gymnasium.make(name)
        plain.reset(seed=int(states.hidden.seed[lane]))
        for action in actions[:, lane]:
            observation, reward, *_ = plain.step(action * plain.action_space.high)
        flat = gymnasium.spaces.flatten(plain.observation_space, observation)
        for end in ends:
            np.testing.assert_array_equal(end.observation[lane], flat.astype(np.float32))
            assert end.reward[lane] == np.float32(reward)


def test_a_step_does_the_same_work_at_any_episode_limit():
    taken = []
    name = register(outcome=lambda *_: taken.append(1) or {})
    programs = []
    for limit in (100, 1_000_000):
        env = fastfocus.make_env(name, episode_steps=limit)
        state, step = env.reset(KEY), jax.jit(env.step)
        taken.clear()
        for _ in range(20):
            state = step(state, np.zeros(1))
        assert int(state.steps) == len(taken) == 20
        programs.append(
            [
                x.aval
                for each in jax.make_jaxpr(env.step)(state, np.zeros(1)).eqns
                for x in each.outvars
            ]
        )
    assert programs[0] == programs[1]


@pytest.mark.slow
@pytest.mark.parametrize("cores", [1, 2])
def test_many_long_episodes_at_once_do_not_hang(cores):
    data = fastfocus.generate_dataset("Hopper-v5", rows=300, policy="random", quiet=True)
    line = "--config road-locomotion --seeds 4 --offline.steps 2 --offline.eval-every 1"
    line += " --online.steps 0"
    line = command_line("train", *line.split(), "--dataset", data, "--out", "run")
    process = subprocess.Popen(line, env=os.environ | {"JAX_NUM_CPU_DEVICES": str(cores)})
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(process.pid, sorted(os.sched_getaffinity(0))[:cores])
    finish(process)
    assert fastfocus.Run("run").evaluations["episodes"].tolist() == [10] * 4 + [100] * 4


@pytest.mark.parametrize(
    ("space", "ours", "own"),
    [
        (Box(0, 10, (1,)), [0.5], [7.5]),
        (Box(np.float32([-1, 3]), np.float32([0.1, 3])), [1, -1], [0.1, 3]),
        (Box(-0.3, 0.7, (2, 1), np.float64), [-1, 2], [-0.3, 0.7]),
        (Box(-4, 4, ()), [0.25], [1]),
        (Box(-4, 4, (1,), np.float16), [0.25], [1]),
        (Dict(b=Box(0, 1, (1,)), a=Tuple([Box(-2, 2, (1,))])), None, None),
    ],
)
def test_any_bounds(space, ours, own):
    seen = []
    env = fastfocus.make_env(register(outcome=lambda _, x: seen.append(x) or {}, actions=space))
    jax.block_until_ready(env.step(env.reset(KEY), np.array(ours or [1.0, 1])))
    expected = own or gymnasium.spaces.flatten_space(space).high
    np.testing.assert_allclose(gymnasium.spaces.flatten(space, seen[-1]), expected, rtol=1e-6)


@pytest.mark.slow
def test_data_gives_unbounded_actions_their_range_and_a_fixed_action_is_no_nan():
    space = Box(np.float32([-np.inf, 3]), np.float32([np.inf, 3]))
    name = register(outcome=lambda _, action: {"reward": action[0]}, actions=space)
    with pytest.raises(fastfocus.InputError, match="unbounded"):
        fastfocus.make_env(name)
    changes = {"agent.cloning": 100, "agent.actor_rate": 1e-2, "offline.steps": 500}
    run = fastfocus.train_run(env=name, dataset=still_data([8, 3]), **BRIEF, **changes)
    assert run.evaluations["return"][-1] / 5 == pytest.approx(8, abs=0.5)


@pytest.mark.parametrize(
    "form", [float, np.float16, np.atleast_1d, np.atleast_2d, jax.numpy.array, lambda x: [x]]
)
def test_rewards_and_flags_of_any_shape(form):
    reward, flag = form(0.25), form(1)
    outcome = {"reward": reward, "terminated": np.array([True]), "info": {"success": flag}}
    env = fastfocus.make_env(register(outcome=lambda *_: outcome))
    state = env.step(env.reset(KEY), np.zeros(1))
    assert (state.reward, state.terminated, state.success) == (0.25, True, 1)


@pytest.mark.slow
def test_success_that_is_reported_only_at_the_goal():
    won = {"reward": 1, "terminated": True, "info": {"is_success": True}}
    name = register(outcome=lambda env, _: won if env.luck < 0.6 else {"reward": 0})
    run = fastfocus.train_run(env=name, dataset=still_data(), **BRIEF)
    (success,), (returned,), (spread,) = (
        run.evaluations[x] for x in ("success", "return", "return_std")
    )
    assert 0 < success == returned < 1 and spread == pytest.approx(
        np.sqrt(success * (1 - success) * 20 / 19)
    )
    again = fastfocus.evaluate_run(run, episodes=20, quiet=True)
    np.testing.assert_array_equal(again.success, again.returns)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Toy-v0 gave NaN")
@pytest.mark.parametrize("fault", [{"observation": np.float32([np.nan])}, {"reward": np.inf}])
def test_a_step_that_breaks_the_simulator_stays_out_of_replay(fault):
    name = register(outcome=lambda _, action: fault if abs(action[0]) > 0.5 else {})
    online = {"steps": 30, "warmup": 10, "random_warmup": True, "envs": 1, "batch_size": 16}
    run = fastfocus.train_run(env=name, dataset=still_data(), **BRIEF | {"online": online})
    replay = replay_of(run)
    assert (np.abs(replay.actions) > 0.5).any() and not replay.next_observations.any()
    assert set(run.training["health"]) == {"ok"} and run.evaluations["return"].tolist() == [-5, -5]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Toy-v0 gave NaN")
def test_an_episode_that_breaks_has_no_return():
    name = register(
        outcome=lambda env, _: {"observation": np.float32([np.nan])} if env.luck < 0.5 else {}
    )
    run = fastfocus.train_run(env=name, dataset=still_data(), **BRIEF)
    returns = fastfocus.evaluate_run(run, episodes=20, quiet=True).returns
    assert np.isnan(returns).any() and set(returns[~np.isnan(returns)]) == {-5}
    (row,) = fastfocus.write_report(run).tables["summary"].rows
    assert row["failed"] == "1 of 1" and np.isnan(row["pretrained"].value)


@pytest.mark.parametrize("name", ["Mine", "antmaze-mine-v0", "antmaze-umaze-v0", "my/Env-v3"])
def test_any_registered_id(name):
    assert fastfocus.make_env(register(name)).episode_steps == 5
    del gymnasium.registry[name]


def test_an_id_with_no_version_is_the_latest_and_one_registered_again_is_new():
    assert find_task("Hopper").id == "Hopper-v5"
    assert [fastfocus.make_env(register(steps=n)).episode_steps for n in (3, 4)] == [3, 4]


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        (lambda: "CartPole-v1", "continuous"),
        (lambda: "Hoper-v5", "Did you mean 'Hopper-v5'"),
        (lambda: "this:Hopper-v5", "Unknown Gymnasium environment"),
        (lambda: register(outcome=lambda *_: {"reward": [1, 2]}), "one number as its reward"),
        (lambda: register(steps=None), "no time limit"),
    ],
)
def test_refusals(name, cause):
    with pytest.raises(fastfocus.InputError, match=cause):
        fastfocus.make_env(name())


def test_a_missing_package_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "gymnasium_robotics", None)
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: name == "gymnasium")
    with pytest.raises(fastfocus.InputError, match=r"gymnasium_robotics is needed.*pip install"):
        fastfocus.make_env("AdroitHandPiano-v1")


def test_d4rl_scores():
    task = find_task("Walker2d-v4")
    assert (task.score(1.629008), task.score(4592.3)) == (0, pytest.approx(100))
    assert find_task("Pendulum-v1").score(5) is find_task("Hopper-mine-v0").score(5) is None
