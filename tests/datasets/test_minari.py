"""What a Minari dataset's spec asks for."""

import json
import sys

import gymnasium
import gymnasium_robotics  # noqa: F401
import jax
import numpy as np
import pytest

import fastfocus
from fastfocus.scheduling.job import Job
from tests.support import minari_dataset
from tests.toys import register

gymnasium.register("Recorded-v0", "tests.toys:Recorded", max_episode_steps=5)
STILL = {
    "observations": np.zeros((6, 1), "f"),
    "actions": np.full((5, 1), 0.8, "f"),
    "rewards": np.ones(5),
    "terminals": np.zeros(5, bool),
}


def recorded(**options):
    return gymnasium.make("Recorded-v0", **options)


def plan(path, **changes):
    return fastfocus.train_run(dataset=path, dry_run=True, quiet=True, **changes)


def test_a_failed_episode_of_its_ant_maze_fails_for_ever():
    data = fastfocus.load_dataset("minari:sample/antmaze-umaze-v0")
    np.testing.assert_allclose(data.returns(), -500)
    Job(fastfocus.load_config("paper"), data.task).use(data)
    np.testing.assert_allclose(data.columns.returns, -500)


def test_a_reward_of_minus_one_until_the_goal_is_sparse_too(tmp_path):
    episodes = [
        STILL | {"rewards": -np.ones(5)},
        STILL | {"rewards": np.array([-1, -1, -1, -1, 0])},
    ]
    returns = fastfocus.load_dataset(minari_dataset(tmp_path, episodes, recorded())).returns()
    np.testing.assert_allclose(returns[:5], -100)


def test_it_is_scored_in_its_evaluation_environment(tmp_path):
    path = minari_dataset(tmp_path, [STILL], recorded(), eval_env=recorded(max_episode_steps=9))
    assert {fastfocus.load_dataset(path, x).task.episode_steps for x in (None, "Recorded-v0")} == {
        9
    }


def test_a_time_limit_that_is_a_float(tmp_path):
    file = minari_dataset(tmp_path, [STILL], recorded()) / "data" / "metadata.json"
    metadata = json.loads(file.read_text())
    metadata["env_spec"] = json.dumps(json.loads(metadata["env_spec"]) | {"max_episode_steps": 1e6})
    file.write_text(json.dumps(metadata))
    task = fastfocus.load_dataset(file.parent).task
    assert repr(task.build_env(fastfocus.load_config().task).episode_steps) == "1000000"


@pytest.mark.parametrize("mirrored", [False, True])
def test_data_in_the_walls_of_the_evaluation_maze_is_pointed_out(tmp_path, mirrored):
    env = gymnasium.make("PointMaze_UMaze-v3")
    seen = [env.reset(seed=seed)[0] for seed in range(60)]
    episode = {
        "observations": {key: np.array([each[key] for each in seen]) for key in seen[0]},
        "actions": np.zeros((59, 2), "f"),
        "rewards": np.zeros(59),
        "terminals": np.zeros(59, bool),
    }
    rows = [row[:: -1 if mirrored else 1] for row in env.spec.kwargs["maze_map"]]
    scored = gymnasium.make("PointMaze_UMaze-v3", maze_map=rows)
    data = fastfocus.load_dataset(minari_dataset(tmp_path, [episode], env, eval_env=scored))
    assert any("inside the walls" in each for each in data.warnings) == mirrored


def test_actions_recorded_through_a_rescaling_do_what_they_did(tmp_path):
    env = gymnasium.wrappers.RecordEpisodeStatistics(
        gymnasium.wrappers.RescaleAction(recorded(), 0.0, 1.0)
    )
    data = fastfocus.load_dataset(minari_dataset(tmp_path, [STILL], env))
    job = Job(fastfocus.load_config(), data.task)
    job.use(data)
    applied = job.env.step(job.env.reset(jax.random.key(0)), data.actions[0]).reward
    assert applied == pytest.approx(1.2) and not data.warnings


def test_what_cannot_be_rebuilt_is_refused_until_an_environment_is_named(tmp_path):
    wrapped = minari_dataset(
        tmp_path / "a", [STILL], gymnasium.wrappers.NormalizeObservation(recorded())
    )
    with pytest.raises(fastfocus.InputError, match="wrapper NormalizeObservation"):
        plan(wrapped)
    plan(wrapped, env=register(actions=gymnasium.spaces.Box(-2, 2, (1,))))
    with pytest.raises(fastfocus.InputError, match="not known what a stored action did"):
        plan(wrapped, env=register())


def test_one_with_no_spec_and_keys_in_another_order(tmp_path):
    box = gymnasium.spaces.Box(-9, 9, (1,))
    stored, own = (gymnasium.spaces.Dict([(key, box) for key in keys]) for keys in ("ab", "ba"))
    episode = STILL | {"observations": {"a": np.ones((6, 1), "f"), "b": np.zeros((6, 1), "f")}}
    episode["rewards"] = np.ones((5, 1))
    spaces = {"observation_space": stored, "action_space": gymnasium.spaces.Box(-1, 1, (1,))}
    path = minari_dataset(tmp_path, [episode], None, **spaces)
    with pytest.raises(fastfocus.InputError, match="does not name its environment"):
        fastfocus.load_dataset(path)
    assert fastfocus.load_dataset(path, register(observations=own)).observations[0].tolist() == [
        0,
        1,
    ]


def test_a_missing_reader_is_named(tmp_path, monkeypatch):
    path = minari_dataset(tmp_path, [STILL], recorded(), data_format="arrow")
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    monkeypatch.delitem(sys.modules, "minari.dataset._storages.arrow_storage")
    with pytest.raises(fastfocus.InputError, match="pyarrow is not installed"):
        fastfocus.load_dataset(path)


def test_wrappers_that_the_registered_environment_has_are_not_added_again(tmp_path):
    wrappers = (
        gymnasium.wrappers.DelayObservation.wrapper_spec(delay=1),
        gymnasium.wrappers.NormalizeReward.wrapper_spec(),
    )
    gymnasium.register(
        "Wrapped-v0", "tests.toys:Recorded", max_episode_steps=5, additional_wrappers=wrappers
    )
    data = fastfocus.load_dataset(minari_dataset(tmp_path, [STILL], gymnasium.make("Wrapped-v0")))
    assert (data.task.wrappers, data.obstacle) == ("[]", "")
