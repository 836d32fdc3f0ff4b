import dataclasses
import os
import shutil
import subprocess
import types
from pathlib import Path

import h5py
import numpy as np
import pytest

import fastfocus
from fastfocus.config.settings import Data
from fastfocus.datasets import generating
from fastfocus.tasks.antmaze import walker
from fastfocus.tasks.registry import find_task
from fastfocus.tasks.rollouts import random_collector
from tests.support import HUNG_SECONDS, SAMPLE, command_line, tiny


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "d4rl_rate"), [("umaze", 0.55), ("medium-play", 0.39), ("large-play", 0.40)]
)
def test_the_walker_arrives_at_least_as_often_as_d4rls_policy(name, d4rl_rate):
    """With waypoints in a square of 1 m, as D4RL's policy had."""
    task = dataclasses.replace(
        find_task(f"antmaze-{name}"), data_starts="S", data_goals="G", waypoint_spread=0.5
    )
    (block,) = generating.Recipe(task, Data(rows=20 * 1001), "d4rl", walker.collector()).blocks()
    assert block["rewards"].reshape(-1, 1001)[:20, : task.episode_steps].any(1).mean() >= d4rl_rate
    assert walker.SHIPPED_WALKER.stat().st_size < 1e6


@pytest.mark.slow
def test_most_ants_arrive_and_some_stay_stuck_at_a_wall():
    """IQL cannot learn umaze from data that lacks the latter."""
    task = find_task("antmaze-umaze")
    (block,) = generating.Recipe(task, Data(rows=40 * 1001), "d4rl", walker.collector()).blocks()
    last = block["observations"][1000::1001, :2]
    stuck = last[np.linalg.norm(last - block["infos/goal"][1000::1001], axis=1) > 2]
    assert 0.05 <= len(stuck) / len(last) <= 0.5
    walls = task.maze.centre(np.argwhere(task.maze.walls))
    gaps = np.linalg.norm(np.maximum(np.abs(stuck[:, None] - walls) - 2, 0), axis=-1).min(1)
    assert np.median(gaps) < 1


@pytest.mark.slow
def test_an_ant_heads_for_another_place_50_steps_after_it_arrives():
    """IQL cannot learn medium-diverse from ants that loiter."""
    task = find_task("antmaze-medium-diverse")
    (block,) = generating.Recipe(task, Data(rows=8 * 1001), "d4rl", walker.collector()).blocks()
    goals, xy = (block[key][:, :2].reshape(8, 1001, 2) for key in ("infos/goal", "observations"))
    stays = []
    for goal, there in zip(goals, np.linalg.norm(goals - xy, axis=-1) <= 0.5, strict=True):
        changes = np.flatnonzero(np.diff(goal, axis=0).any(1)) + 1
        stays += [len(x) - np.flatnonzero(x)[0] for x in np.split(there, changes)[:-1]]
    # It stays longer only if it draws the same place again.
    assert len(stays) >= 8 and min(stays) == np.median(stays) == 50


@pytest.mark.slow
def test_layout_recipe_and_cache():
    path = fastfocus.generate_dataset("antmaze-umaze-diverse", rows=20_500, quiet=True)
    with h5py.File(path) as file:
        assert "not D4RL's" in file.attrs["generated_by"] and "next_observations" not in file
        assert np.flatnonzero(file["timeouts"]).tolist() == [*range(1000, 20_500, 1001), 20_499]
        np.testing.assert_array_equal(file["terminals"], file["rewards"])
        assert len(np.unique(file["observations"][::1001, :2] // 2, axis=0)) > 4
        assert len(np.unique(file["infos/goal"][::1001], axis=0)) == 21
    data = fastfocus.load_dataset(path)
    assert (data.origin, data.task.name, len(data)) == (
        "generated",
        "antmaze-umaze-diverse",
        20_479,
    )
    # One goal serves the whole file, and the ant stays after reaching it.
    assert np.ptp(data.next_observations[data.rewards > 0, :2], axis=0).max() <= 1
    assert (data.rewards[1:] * data.rewards[:-1]).any()
    written = path.stat().st_mtime_ns
    assert (
        fastfocus.generate_dataset("antmaze-umaze-diverse", rows=20_500, quiet=True)
        .stat()
        .st_mtime_ns
        == written
    )


@pytest.mark.slow
def test_navigating_data_wanders_between_centres_and_is_rewarded_at_the_fixed_goal():
    path = fastfocus.generate_dataset("antmaze-short-u", rows=8016, quiet=True)
    with h5py.File(path) as file:
        assert np.flatnonzero(file["timeouts"]).tolist() == list(range(500, 8016, 501))
        goals, xy = (file[key][:, :2].reshape(16, 501, 2) for key in ("infos/goal", "observations"))
    assert np.unique(goals.reshape(-1, 2), axis=0).tolist() == [
        [0, 0],
        [0, 8],
        [4, 0],
        [4, 4],
        [4, 8],
    ]
    changes = (goals[:, 1:] != goals[:, :-1]).any(-1)
    assert np.median(changes.sum(1)) >= 4
    assert np.linalg.norm(goals - xy, axis=-1)[:, :-1][changes].max() <= 0.5
    data = fastfocus.load_dataset(path)
    near = np.linalg.norm(data.next_observations[:, :2] - [0, 8], axis=1) <= 0.5
    np.testing.assert_array_equal(data.rewards > 0, near)


@pytest.mark.slow
def test_linger_cuts_each_episode_after_it_arrives():
    def episodes(**options):
        with h5py.File(fastfocus.generate_dataset(rows=3003, quiet=True, **options)) as file:
            ends = np.flatnonzero(file["timeouts"]) + 1
            assert ends[-1] == 3003
            return np.split(np.c_[file["infos/goal"], file["observations"]], ends[:-1])

    whole, cut = episodes(), episodes(linger=200)
    assert len(cut) > len(whole) == 3
    for long, short in zip(whole, cut, strict=False):
        arrival = np.argmax(np.linalg.norm(long[:, :2] - long[:, 2:4], axis=1) <= 0.5)
        np.testing.assert_array_equal(short, long[: arrival + 200] if arrival else long)


def test_linger_is_refused_outside_the_mazes():
    with pytest.raises(fastfocus.InputError, match="does not apply"):
        fastfocus.generate_dataset("Hopper-v5", policy="random", linger=5, quiet=True)


def test_the_cache_key_covers_all_that_makes_the_rows():
    base = generating.Recipe(find_task("antmaze-umaze"), Data(), "d4rl", walker.collector())
    changes = [
        {"data": Data(**{key: value})}
        for key, value in {
            "rows": 5,
            "seed": 1,
            "noise": 0.1,
            "linger": 9,
            "physics": "mjx",
        }.items()
    ]
    changes += [{}, {"goal": "wsrl"}, {"collector": random_collector(8)}]
    changes += [
        {"task": dataclasses.replace(base.task, **change)}
        for change in ({"maze": find_task("antmaze-large-play").maze}, {"waypoint_spread": 1})
    ]
    assert len(
        {generating.cache_path(dataclasses.replace(base, **change)) for change in changes}
    ) == len(changes)


def test_an_existing_file_is_not_overwritten(tmp_path):
    (tmp_path / "mine.hdf5").write_text("mine")
    with pytest.raises(fastfocus.InputError, match="holds something else"):
        fastfocus.generate_dataset(rows=10, out="mine.hdf5", quiet=True)
    assert (tmp_path / "mine.hdf5").read_text() == "mine"


@pytest.mark.slow
def test_of_two_commands_for_one_file_one_wins_whole_and_the_other_is_told():
    line = command_line("data", "generate", "--rows", 3003, "--out", "x.hdf5", "--seed")
    jobs = [subprocess.Popen([*line, seed], stderr=subprocess.PIPE, text=True) for seed in "12"]
    told = [job.communicate(timeout=HUNG_SECONDS)[1] for job in jobs]
    statuses = [job.returncode for job in jobs]
    assert sorted(statuses) == [0, 2] and "holds something else" in told[statuses.index(2)]
    expected = fastfocus.generate_dataset(rows=3003, seed=statuses.index(0) + 1, quiet=True)
    with h5py.File("x.hdf5") as ours, h5py.File(expected) as theirs:
        np.testing.assert_array_equal(ours["observations"], theirs["observations"])


@pytest.mark.slow
def test_a_cut_off_file_in_the_cache_is_made_again():
    path = fastfocus.generate_dataset(rows=40, quiet=True)
    with h5py.File(path) as file:
        whole = file["observations"][()]
    os.truncate(path, 3000)
    with h5py.File(fastfocus.generate_dataset(rows=40, quiet=True)) as file:
        np.testing.assert_array_equal(file["observations"], whole)


@pytest.mark.slow
def test_a_run_goes_on_where_the_cache_cannot_be_written(tmp_path, monkeypatch):
    (tmp_path / "file").touch()  # No folder can be made under it, even by root.
    monkeypatch.setenv("FASTFOCUS_CACHE", str(tmp_path / "file" / "cache"))
    brief = {"dataset": None, "data.rows": 3006, "offline.steps": 0, "online.steps": 0}
    assert tiny("run", **brief).manifest.finished
    with pytest.raises(fastfocus.InputError, match="Give --out, or set FASTFOCUS_CACHE"):
        fastfocus.generate_dataset(rows=10)


def open_maze(side):
    inner = ["#" + "." * (side - 2) + "#"] * (side - 4)
    first, last = (f"#{text:.{side_}{side - 2}}#" for text, side_ in (("S", "<"), ("G", ">")))
    Path("open.txt").write_text("\n".join(["#" * side, first, *inner, last, "#" * side]))
    return "open.txt"


@pytest.mark.slow
def test_a_large_maze_of_ones_own_has_rewards_and_its_data_names_it():
    path = fastfocus.generate_dataset(open_maze(100), rows=11_011, quiet=True)
    data = fastfocus.load_dataset(path)
    assert data.task == find_task("open.txt") and data.rewards.any()
    assert fastfocus.train_run(dataset=path, dry_run=True, quiet=True).name.startswith("open-")


@pytest.mark.parametrize("side", [257, 2000])
def test_a_maze_past_the_limit_is_refused(side):
    with pytest.raises(fastfocus.InputError, match="256 rows of 256 cells"):
        fastfocus.train_run(env=open_maze(side), dry_run=True)


def test_rows_that_the_disk_cannot_hold_are_refused(monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: types.SimpleNamespace(free=1e9))
    with pytest.raises(fastfocus.InputError, match=r"needs about 328.0 GB"):
        fastfocus.generate_dataset(rows=2e9, out="huge.hdf5", quiet=True)


def test_inspecting_replaces_only_its_own_figure():
    for _ in range(2):
        fastfocus.inspect_dataset(SAMPLE, "antmaze-umaze", plot="a.png", quiet=True)
    Path("a.png").write_text("mine")
    with pytest.raises(fastfocus.InputError, match="not a figure of ours"):
        fastfocus.inspect_dataset(SAMPLE, "antmaze-umaze", plot="a.png", quiet=True)
    assert Path("a.png").read_text() == "mine"


@pytest.mark.slow
def test_a_new_walker_can_be_trained_and_collect():
    path = fastfocus.train_walker(steps=5200, quiet=True)
    with h5py.File(fastfocus.generate_dataset(rows=50, policy=path, quiet=True)) as file:
        assert np.isfinite(file["observations"]).all()
        assert walker.collector(path).name in file.attrs["recipe"]
