"""OGBench's and Gymnasium's own environments, as references for ours. The tests use them too."""

import warnings
from typing import Any, NamedTuple

import gymnasium
import jax
import mujoco
import numpy as np

import fastfocus
from fastfocus.tasks.antmaze import walker
from fastfocus.tasks.antmaze.checks import STEP_SCALE
from fastfocus.tasks.locomotion.robots import runner

GYMNASIUM_IDS = {"halfcheetah": "HalfCheetah-v4", "hopper": "Hopper-v4", "walker2d": "Walker2d-v4"}


class Steps(NamedTuple):
    # qpos and qvel, joined.
    states: np.ndarray
    actions: np.ndarray
    before: np.ndarray
    after: np.ndarray
    rewards: np.ndarray
    terminated: np.ndarray


def _make(name: str) -> Any:
    with warnings.catch_warnings(action="ignore"):
        return gymnasium.make(name)


def ogbench_env(size: str, task: int = 1) -> Any:
    """With the contact margin that its data was recorded under: MuJoCo now adds two geoms'."""
    import ogbench  # noqa: F401

    env = _make(f"antmaze-{size}-singletask-task{task}-v0")
    model = env.unwrapped.model
    model.geom_margin[model.geom_bodyid > 0] = 0
    return env


def gymnasium_env(robot: str) -> Any:
    """With our robot's masses."""
    env, ours = _make(GYMNASIUM_IDS[robot]), runner(robot).robot.spec().compile()
    model = env.unwrapped.model
    for name in ("body_mass", "body_inertia", "body_ipos", "body_iquat"):
        getattr(model, name)[:] = getattr(ours, name)
    mujoco.mj_setConst(model, env.unwrapped.data)
    return env


def rollouts(env: Any, count: int, act: Any, longest: int) -> Steps:
    """Each step is taken from a state that float32 holds exactly. `act(observation, step)`."""
    env, rows, age = env.unwrapped, [], 0
    for number in range(count):
        if age == 0:
            np.random.seed(number)  # OGBench draws its starts from NumPy's global generator.
            env.reset(seed=number)
        state = env.state_vector().astype(np.float32)
        env.set_state(*np.split(state.astype(float), [env.model.nq]))
        before = env.get_ob() if hasattr(env, "get_ob") else env._get_obs()
        action = np.asarray(act(before, number), np.float32)
        after, reward, terminated, *_ = env.step(action)
        rows.append((state, action, before, after, reward, terminated))
        age = 0 if terminated else (age + 1) % longest
    return Steps(*map(np.array, zip(*rows, strict=True)))


def ant_steps(size: str, count: int, task: int = 1) -> Steps:
    """Of our walker in OGBench's environment. It heads a new way every 25 steps, so meets walls."""
    act, ways = jax.jit(walker.collector().act), np.random.default_rng(0).normal(size=(count, 2))

    def walk(observation: np.ndarray, step: int) -> jax.Array:
        return act(jax.random.key(step), observation, ways[step // 25])

    return rollouts(ogbench_env(size, task), count, walk, longest=100)


def ant_errors(
    name: str, physics: str, before: np.ndarray, actions: np.ndarray, after: np.ndarray
) -> np.ndarray:
    env: Any = fastfocus.make_env(name, physics)

    def step(observation: jax.Array, action: jax.Array) -> jax.Array:
        return env.step(env.state_from(observation, jax.random.key(0)), action).observation

    return np.sqrt(
        np.square((np.asarray(jax.jit(jax.vmap(step))(before, actions)) - after) / STEP_SCALE).mean(
            1
        )
    )


def runner_steps(robot: str, count: int) -> Steps:
    """Of random actions, which in half of the steps are held, so that joints reach their limits."""
    env = gymnasium_env(robot)
    actions = np.random.default_rng(0).uniform(-1, 1, (count, *env.action_space.shape))
    return rollouts(env, count, lambda _, at: actions[at - at % 8 * (at // 100 % 2)], longest=200)


def our_steps(robot: str, physics: str, theirs: Steps) -> fastfocus.EnvState:
    env: Any = fastfocus.make_env(f"{robot}-random-v2", physics)

    def step(state: jax.Array, action: jax.Array) -> fastfocus.EnvState:
        return env.step(env.state_at(*state.reshape(2, -1)), action)

    return jax.device_get(jax.jit(jax.vmap(step))(theirs.states, theirs.actions))


def runner_errors(ours: fastfocus.EnvState, theirs: Steps) -> np.ndarray:
    """The RMS over coordinates, each in units of its usual change in a step."""
    usual = (theirs.after - theirs.before).std(0)
    return np.sqrt(np.square((ours.observation - theirs.after) / usual).mean(1))
