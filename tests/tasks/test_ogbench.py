"""OGBench's ant mazes, against its own package and a file that it wrote."""

import functools
import shutil

import h5py
import jax
import numpy as np
import pytest

import fastfocus
from benchmarks import references
from fastfocus.config.presets import choices_of
from fastfocus.config.settings import Data
from fastfocus.datasets.generating import Recipe
from fastfocus.files import CONFIGS
from fastfocus.tasks.antmaze.ogbench_collecting import episode_rows
from fastfocus.tasks.defaults import for_task
from fastfocus.tasks.interface import Collector
from fastfocus.tasks.registry import find_task, from_description
from tests.support import DATA, SAMPLE, tiny

ogbench = pytest.importorskip("ogbench")
FILE = DATA / "ogbench" / "antmaze-medium-navigate-v0.npz"
SIZES = ("medium", "large", "giant")


def name(size="medium", task=3, style="navigate"):
    return f"antmaze-{size}-{style}-singletask-task{task}-v0"


def their_arrays(**options):
    from ogbench.relabel_utils import relabel_dataset

    arrays = ogbench.load_dataset(FILE, add_info=True, **options)
    relabel_dataset(name(), references.ogbench_env("medium", 3), arrays)
    return arrays


def test_a_file_is_relabelled_as_ogbench_does():
    ours, theirs = fastfocus.load_dataset(FILE, name()), their_arrays()
    assert (len(ours), (ours.masks == 0).sum(), ours.masks.argmin()) == (2000, 896, 164)
    for key in ("observations", "actions", "next_observations", "rewards", "masks"):
        np.testing.assert_array_equal(getattr(ours, key), theirs[key])
    np.testing.assert_array_equal(ours.last, theirs["terminals"])
    assert ours.returns()[[164, 163, 162]] == pytest.approx([0, -1, -1.99])
    assert fastfocus.inspect_dataset(FILE, name(), quiet=True).rewarded == 896


@pytest.mark.parametrize("compact", [False, True])
def test_what_ogbenchs_loader_returns_gives_the_same_rows(compact):
    ours = fastfocus.load_dataset(their_arrays(compact_dataset=compact), name())
    assert ours.fingerprint() == fastfocus.load_dataset(FILE, name()).fingerprint()


@pytest.mark.parametrize("given", ["ogbench", "antmaze-medium-navigate-v0", FILE.name, name()])
def test_it_is_found_in_ogbenchs_folder(given, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    with pytest.raises(fastfocus.InputError, match=r"\.ogbench/data/antmaze-medium.*Download"):
        fastfocus.load_dataset(given, name())
    shutil.copytree(FILE.parent, tmp_path / ".ogbench" / "data")
    assert len(fastfocus.load_dataset(given, name())) == 2000


@pytest.mark.parametrize(
    ("data", "env", "cause"),
    [
        (FILE, name("large"), "named for another maze"),
        (FILE, name(style="stitch"), "kind of data"),
        (FILE, None, "never comes within 0.5 m"),
        (FILE, "antmaze-medium-play", "OGBench's layout"),
        (SAMPLE, name(), "other than OGBench's -1 and 0"),
        ("ogbench", "antmaze-umaze", "one of OGBench's tasks"),
        (FILE, name(task=6), "Did you mean 'antmaze-medium-navigate-singletask-task"),
    ],
)
def test_refusals(data, env, cause):
    with pytest.raises(fastfocus.InputError, match=cause):
        fastfocus.load_dataset(data, env)


@functools.cache
def recorded(size):
    if size != "medium":
        steps = references.ant_steps(size, 400)
        return steps.before, steps.actions, steps.after
    data = fastfocus.load_dataset(FILE, name())
    return data.observations[::5], data.actions[::5], data.next_observations[::5]


@pytest.mark.slow
@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("physics", ["mujoco", "mjx"])
def test_one_step_matches_ogbench(physics, size):
    errors = references.ant_errors(name(size), physics, *recorded(size))
    assert np.median(errors) <= 0.001 and np.quantile(errors, 0.95) <= 0.01


@pytest.mark.slow
@pytest.mark.parametrize("number", range(1, 6))
@pytest.mark.parametrize("size", SIZES)
def test_starts_goals_rewards_and_endings_are_ogbenchs(size, number):
    wrapped, task = references.ogbench_env(size, number), find_task(name(size, number))
    theirs, ours = wrapped.unwrapped, fastfocus.make_env(task.name)
    assert from_description(task.describe()) == task
    assert ours.episode_steps == wrapped.spec.max_episode_steps
    np.testing.assert_array_equal(task.maze.walls, theirs.maze_map)
    theirs.reset(seed=0)
    starts = jax.vmap(ours.reset)(jax.random.split(jax.random.key(0), 500))
    shifts = starts.observation[:, :2] - np.array(theirs.cur_task_info["init_xy"])
    assert (np.abs(shifts) <= 1).all() and (np.ptp(shifts, axis=0) > 1.9).all()
    assert (starts.hidden.goal == np.array(theirs.cur_goal_xy)).all()

    # Thrown across the goal's edge both ways, so that the states before and after disagree.
    states, outcomes = np.tile(starts.observation[0], (4, 1)), []
    states[:, :2] = theirs.cur_goal_xy + np.outer([0.45, 0.55, 0.0, 1.0], [1, 0])
    states[:, 15] = [3, -3, 0, 0]
    for state in states:
        theirs.set_state(state[:15], state[15:])
        _, reward, terminated, _, info = theirs.step(np.zeros(8))
        outcomes.append((reward, terminated, info["success"]))
    step = jax.vmap(lambda x: ours.step(ours.state_from(x, jax.random.key(0)), np.zeros(8)))
    after = step(states)
    assert np.c_[after.reward, after.terminated, after.success].tolist() == [*map(list, outcomes)]
    assert after.terminated.tolist() == [True, False, True, False]


def test_names():
    assert find_task("antmaze-giant-stitch-singletask-v0") == find_task(name("giant", 1, "stitch"))
    assert find_task("antmaze-large-singletask-v0").gymnasium_id  # OGBench's own environment.


def episodes(task, count, collector=None):
    recipe = Recipe(
        task, Data(count * episode_rows(task), noise=0), "d4rl", collector or task.collector()
    )
    (block,) = recipe.blocks()
    return {key: x.reshape(count, -1, *x.shape[1:]) for key, x in block.items()}


@pytest.mark.slow
def test_navigating_heads_for_junctions_and_does_not_depend_on_the_tasks_number():
    one, other = (episodes(find_task(name(task=number)), 3) for number in (1, 4))
    np.testing.assert_array_equal(one["observations"], other["observations"])
    assert one["timeouts"].nonzero()[1].tolist() == [1000] * 3
    goals = {tuple(x) for x in find_task(name()).maze.cell_at(one["infos/goal"]).reshape(-1, 2)}
    assert len(goals) > 6 and not goals & {(3, 3), (4, 5), (5, 1), (5, 6), (6, 2)}  # Corridors.


@pytest.mark.slow
def test_stitching_heads_four_cells_away():
    task = find_task(name("giant", style="stitch"))
    data, maze = episodes(task, 12), task.maze
    assert data["actions"].shape[1] == 201 and not np.ptp(data["infos/goal"], axis=1).any()
    starts, goals = (maze.cell_at(data[key][:, 0, :2]) for key in ("observations", "infos/goal"))
    assert {maze.distances(a)[*b] for a, b in zip(starts, goals, strict=True)} == {4}


@pytest.mark.slow
def test_exploring_turns_every_ten_steps():
    shows_its_way = Collector("", lambda key, observation, way: jax.numpy.tile(way / 10, 4))
    actions = episodes(find_task(name(style="explore")), 1, shows_its_way)["actions"][0]
    assert (np.flatnonzero(np.diff(actions[:, 0])) + 1).tolist() == [*range(10, 501, 10)]


@pytest.mark.slow
def test_generated_data_is_marked_and_serves_the_other_tasks():
    path = fastfocus.generate_dataset(name(), rows=8008, quiet=True)
    with h5py.File(path) as file:
        assert "not D4RL's or OGBench's" in file.attrs["generated_by"]
        rewards = file["rewards"][~file["timeouts"][()]]
    own, other = (fastfocus.load_dataset(path, env) for env in (None, name(task=4)))
    assert (own.origin, own.task.name) == ("generated", name())
    np.testing.assert_array_equal(own.rewards, rewards)
    assert (other.rewards != own.rewards).any()


@pytest.mark.parametrize(
    ("preset", "env", "given", "expected"),
    [
        ("ogbench", name("large"), {}, (1, 0, 0.99, 0.2)),
        ("ogbench", name("giant"), {}, (1, 0, 0.995, 0.2)),
        ("ogbench", name("giant"), {"agent.discount": 0.9}, (1, 0, 0.9, 0.2)),
        ("ogbench", name("giant"), {"agent.kind": "iql"}, (1, 0, 0.99, 0.2)),
        ("ogbench", "antmaze-umaze", {}, (1, -1, 0.99, 0.2)),
        ("paper", name(style="explore"), {}, (10, 5, 0.99, 1)),
        (
            "paper",
            name(style="explore"),
            {"task.reward_bias": -5, "data.noise": 0.2},
            (10, -5, 0.99, 0.2),
        ),
        ("paper", "hopper-random-v2", {}, (1, 0, 0.99, 0)),
    ],
)
def test_settings_that_follow_the_task(preset, env, given, expected):
    config = for_task(choices_of(preset, given), find_task(env)).config()
    rules = config.task
    assert (
        rules.reward_scale,
        rules.reward_bias,
        config.agent.discount,
        config.data.noise,
    ) == expected


def test_a_copy_of_a_preset_is_told_to_start_from_it():
    with pytest.raises(fastfocus.InputError, match="only a built-in preset can have `tuned`"):
        fastfocus.load_config(shutil.copy(CONFIGS / "ogbench.toml", "mine.toml"))


@pytest.mark.slow
def test_a_run_is_scored_in_ogbenchs_own_environment():
    run = tiny("run", dataset=FILE, env=name(), **{"task.reward_bias": 0})
    assert set(run.training["health"]) == {"ok"} and set(run.evaluations["return"]) == {-17}
    assert fastfocus.write_report(run).tables["summary"].rows
    fastfocus.evaluate_run(
        run, env="antmaze-medium-singletask-task3-v0", episodes=1, out="scored", quiet=True
    )
    assert ",-17" in (run.path.parent / "scored" / "evaluations.csv").read_text()
