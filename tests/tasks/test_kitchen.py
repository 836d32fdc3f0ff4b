"""The kitchen and Adroit, on datasets that Minari's own collector recorded."""

import importlib.metadata
import json
import warnings

import gymnasium
import jax
import minari
import numpy as np
import pytest

import fastfocus
from fastfocus.tasks.gym import kitchen, starting
from fastfocus.tasks.gym.task import GymTask
from tests.support import assert_same_run

SUBTASKS = ["microwave", "kettle", "light switch", "slide cabinet"]
# As in Minari's D4RL/kitchen sets.
KITCHEN = {"tasks_to_complete": SUBTASKS, "remove_task_when_completed": False}
KITCHEN |= {"terminate_on_tasks_completed": False}
SMALL = {
    "mixing": "road",
    "agent": {"critic_hidden": [8], "actor_hidden": [8]},
    "offline": {"steps": 4, "batch_size": 8},
    "online.warmup": 2,
    "online.batch_size": 8,
    "road": {"period": 3, "rows": 8},
    "evaluation": {"episodes": 2, "final_episodes": 2},
    "quiet": True,
}


def recorded(name, options, folder, **metadata):
    with pytest.MonkeyPatch.context() as patch, warnings.catch_warnings(action="ignore"):
        patch.setenv("MINARI_DATASETS_PATH", str(folder))
        env = minari.DataCollector(starting.make(GymTask(name, name, json.dumps(options), 7)))
        env.action_space.seed(0)
        for seed in range(3):
            env.reset(seed=seed)
            seen = [env.step(env.action_space.sample())[0] for _ in range(7)]
        env.create_dataset("made-v0", **metadata)
    return folder / "made-v0", gymnasium.spaces.flatten(env.observation_space, seen[-1])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "options"), [("FrankaKitchen-v1", KITCHEN), ("AdroitHandPen-v1", {})]
)
def test_it_pretrains_fine_tunes_under_road_resumes_and_reports(name, options, tmp_path):
    folder, last = recorded(name, options, tmp_path)
    np.testing.assert_allclose(fastfocus.load_dataset(folder).next_observations[-1], last, 1e-6)
    given = SMALL | {"dataset": folder}
    whole = fastfocus.train_run("road-kitchen", out="whole", **given, **{"online.steps": 16})
    fastfocus.train_run("road-kitchen", out="parts", **given, **{"online.steps": 10})
    parts = fastfocus.train_run(resume="parts", online={"steps": 16}, quiet=True)
    assert_same_run(parts, whole, ended_at=10)
    assert np.isfinite(whole.mixing["reward"]).all() and len(whole.mixing["reward"]) == 4
    table = whole.evaluations
    expected = 100 * table["success"] if options else (table["return"] - 96.262799) / 29.80570303
    assert table["score"] == pytest.approx(expected)
    (row,) = fastfocus.write_report(whole).tables["summary"].rows
    assert row["fine-tuned"].value == pytest.approx(table["score"][-1])


def test_an_adroit_datasets_own_reference_returns_are_used(tmp_path):
    folder, _ = recorded("AdroitHandDoor-v1", {}, tmp_path, ref_min_score=-40.0, ref_max_score=60.0)
    assert fastfocus.load_dataset(folder).task.score(10) == 50


@pytest.mark.slow
def test_the_kitchens_score_counts_subtasks_whatever_the_reward(monkeypatch):
    task = GymTask("kitchen", "FrankaKitchen-v1", json.dumps(KITCHEN), 3)
    goals = starting.make(task).unwrapped.goal
    opened = {"microwave": np.zeros_like(goals["microwave"])}  # Its goal is where it starts.
    module = "gymnasium_robotics.envs.franka_kitchen.kitchen_env"
    monkeypatch.setattr(f"{module}.OBS_ELEMENT_GOALS", goals | opened)
    env = task.build_env(fastfocus.load_config().task)
    state, total = env.reset(jax.random.key(0)), 0
    while not state.done:
        state = env.step(state, np.zeros(9))
        total += state.reward
    assert (total, task.score(total, state.success)) == (3, 25)


def test_only_that_release_is_mended(monkeypatch):
    starting.spec_of("FrankaKitchen-v1")
    from gymnasium_robotics.envs.franka_kitchen import franka_env

    monkeypatch.setattr(franka_env, "robot_get_obs", None)
    monkeypatch.setattr(importlib.metadata, "version", lambda _: "1.4.3")
    kitchen.mend()
    assert franka_env.robot_get_obs is None
