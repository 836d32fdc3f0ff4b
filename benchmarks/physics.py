"""Environment steps per second, for our engines and for their peers."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, Literal

import jax
import mujoco
import numpy as np
import tyro
from measuring import Result, show, steady_rate
from mujoco.batch import Batch

import fastfocus
from fastfocus.lanes.devices import compiler_options
from fastfocus.physics.c_engine import movable_wall_model
from fastfocus.physics.robot import NEAR_WALLS, add_wall
from fastfocus.tasks.antmaze.ant import ANT, near_walls

Stepper = Callable[[int], object]


@dataclasses.dataclass(frozen=True)
class Arguments:
    """Time ants that act at random."""

    # Ours: mjx, mujoco. Peers: a bare mujoco.batch loop; mjx.step with its own collisions against
    # the same three walls; Gymnasium-Robotics' AntMaze, which is another robot, one at a time.
    engine: Literal["mjx", "mujoco", "bare-batch", "stock-mjx", "gymnasium"] = "mujoco"
    env: str = "antmaze-medium-play"
    # Ants at once.
    ants: int = 256
    # How long to measure for.
    seconds: float = 3.0
    # Print one line of JSON.
    json: bool = False


def _actions(ants: int) -> np.ndarray:
    """A cycle of them, (64, ants, 8)."""
    return np.random.default_rng(0).uniform(-0.5, 0.5, (64, ants, 8)).astype(np.float32)


def _looped(step: Callable[[Any, jax.Array], Any], states: Any, ants: int) -> Stepper:
    @functools.partial(jax.jit, compiler_options=compiler_options())
    def loop(states: Any, actions: jax.Array, count: int) -> Any:
        return jax.lax.fori_loop(
            0, count, lambda at, now: jax.vmap(step)(now, actions[at % 64]), states
        )

    def advance(count: int) -> object:
        nonlocal states
        return (states := loop(states, actions, count))

    actions = jax.device_put(_actions(ants))
    return advance


def _starts(name: str, physics: str, ants: int) -> tuple[Any, Any]:
    env = fastfocus.make_env(name, physics)
    return env, jax.jit(jax.vmap(env.reset))(jax.random.split(jax.random.key(0), ants))


def ours(physics: str, name: str, ants: int) -> Stepper:
    env, states = _starts(name, physics, ants)
    return _looped(env.step, states, ants)


def bare_batch(name: str, ants: int) -> Stepper:
    env, states = _starts(name, "mujoco", ants)
    batch, actions = Batch(movable_wall_model(ANT), ants), _actions(ants)
    batch.qpos = states.observation[:, :15]
    batch.mocap_pos = jax.vmap(functools.partial(near_walls, env.maze))(states.observation[:, :2])

    def advance(count: int) -> None:
        for at in range(count):
            batch.ctrl = actions[at % 64]
            batch.step(nstep=ANT.substeps)

    return advance


def stock_mjx(name: str, ants: int) -> Stepper:
    env, states = _starts(name, "mjx", ants)
    from mujoco import mjx

    spec = ANT.spec()
    spec.add_numeric(name="max_contact_points", data=[8], size=1)
    for _ in range(NEAR_WALLS):
        add_wall(spec, spec.worldbody.add_body(mocap=True))
        spec.geoms[-1].margin = 0
    host: mujoco.MjModel = spec.compile()
    model, blank = mjx.put_model(host, impl="jax"), mjx.make_data(host, impl="jax")

    def step(data: mjx.Data, action: jax.Array) -> mjx.Data:
        data = data.replace(ctrl=action, mocap_pos=near_walls(env.maze, data.qpos[:2]))
        with jax.default_matmul_precision("highest"):
            return jax.lax.fori_loop(0, ANT.substeps, lambda _, now: mjx.step(model, now), data)

    return _looped(
        step, jax.vmap(lambda seen: blank.replace(qpos=seen[:15]))(states.observation), ants
    )


def gymnasium_robotics() -> Stepper:
    import gymnasium
    import gymnasium_robotics  # noqa: F401

    env, actions = gymnasium.make("AntMaze_Medium-v5"), _actions(1)
    env.reset(seed=0)
    return lambda count: [env.step(actions[at % 64, 0])[1] for at in range(count)]


def measure(arguments: Arguments) -> Result:
    if arguments.engine == "gymnasium":
        advance, ants = gymnasium_robotics(), 1
    else:
        peers = {"bare-batch": bare_batch, "stock-mjx": stock_mjx}
        build = peers.get(arguments.engine, functools.partial(ours, arguments.engine))
        advance, ants = build(arguments.env, arguments.ants), arguments.ants
    rate = steady_rate(advance, arguments.seconds)
    return {
        "ants": ants,
        "compile_seconds": rate["compile_seconds"],
        "milliseconds_per_action": 1000 / rate["steps_per_second"],
        "env_steps_per_second": ants * rate["steps_per_second"],
    }


if __name__ == "__main__":
    given = tyro.cli(Arguments)
    show(measure(given), given.json)
