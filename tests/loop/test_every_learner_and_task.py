"""Every learner in every kind of task: it steps under jit and vmap, saves and restores."""

import signal

import brax.envs
import numpy as np
import pytest

import fastfocus
from fastfocus.config.learners import BUILT_IN_LEARNERS
from fastfocus.scheduling.waves import Driver
from tests.support import SAMPLE, TINY, learners, online_state

pytestmark = pytest.mark.slow

BRIEF = {"offline.steps": 2, "offline.batch_size": 4, "online.warmup": 2, "online.utd": 1}
BRIEF |= {"online.batch_size": 4, "task.episode_steps": 3, "focus.samples": 8, "agent.n_step": 1}
BRIEF |= {
    "agent.heads": 2,
    "agent.critic_hidden": [4],
    "agent.actor_hidden": [4],
    "mixing": "fixed:0.5",
}


def arrays(observations, actions):
    random = np.random.default_rng(0)
    return {
        "observations": random.normal(size=(30, observations)),
        "actions": random.uniform(-1, 1, (30, actions)),
        "rewards": random.normal(size=30),
        "terminals": np.zeros(30),
        "timeouts": np.arange(30) % 10 == 9,
    }


def stop_after_step(patch, step):
    advance = Driver.advance

    def stopping(driver, *arguments):
        result = advance(driver, *arguments)
        if driver.step == step:
            signal.raise_signal(signal.SIGTERM)
        return result

    patch.setattr(Driver, "advance", stopping)


TASKS = {
    "maze": {"env": "antmaze-umaze", "dataset": SAMPLE},
    "locomotion": {"env": "hopper-medium-v2", "dataset": arrays(11, 3)},
    "gymnasium": {"env": "Pendulum-v1", "dataset": arrays(3, 1)},
    "jax": {"env": "point-mass", "dataset": arrays(4, 2)},
    "brax": {"env": brax.envs.get_environment("fast"), "dataset": arrays(2, 1)},
}


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("kind", [*BUILT_IN_LEARNERS, "td3bc"])
def test_it_trains_and_goes_on_from_a_checkpoint(kind, task, td3bc, point_mass):
    """Two lanes run for 5 steps, which ends inside an episode; then one more, from the disk."""
    given = BRIEF | TASKS[task] | {"agent.kind": kind, "online.steps": 6, "log_every": 1}
    with pytest.MonkeyPatch.context() as patch:
        stop_after_step(patch, 5)
        with pytest.raises(fastfocus.Stopped):
            fastfocus.train_run(TINY, out="run", quiet=True, **given)
    assert list(fastfocus.Run("run").resume_points("wave-1")) == [5]
    run = fastfocus.train_run(resume="run", quiet=True)
    assert run.training["step"].tolist() == np.repeat([1, 2, 3, 4, 5, 6], 2).tolist()
    assert set(run.training["health"]) == {"ok"} and np.isfinite(run.audit["footprint"]).all()
    assert np.isfinite(run.evaluations["return"]).all()
    first, second = learners(run, "online").values()
    assert any((one != other).any() for one, other in zip(first, second, strict=True))
    # The step after the restore began where the one before it had ended.
    rows, size = online_state(run).buffer.rows, online_state(run).env.observation.shape[-1]
    np.testing.assert_array_equal(rows[:, 5, :size], rows[:, 4, -4 - size : -4])
