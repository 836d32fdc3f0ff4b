"""Stops, kills, full disks and longer runs."""

import contextlib
import errno
import os
import random
import shutil
import signal
import time
import types
from pathlib import Path

import numpy as np
import psutil
import pytest

import fastfocus
from fastfocus import finetune, train
from fastfocus.files import ENVS
from fastfocus.runs import tables
from fastfocus.scheduling import launch, stages, stopping, training
from fastfocus.tasks.gym import task as gym_task
from tests.support import (
    SAMPLE,
    assert_same_bits,
    assert_same_run,
    contents,
    finish,
    learners,
    run_with_stops,
    start_tiny,
    tiny,
)


@pytest.mark.slow
def test_stopped_again_and_again_it_equals_the_unbroken_run(unbroken, tmp_path):
    run, points = run_with_stops(tmp_path, every=4)
    assert {wave for wave, _ in points} == {"wave-0", "wave-1"}
    assert any(wave == "wave-1" and step > 8 and step % 17 for wave, step in points)  # Mid-episode.
    assert_same_run(run, unbroken)
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


@pytest.mark.slow
def test_compiled_as_a_users_run_is_it_extends_exactly():
    """Rounding is the compiler's, so this one goes without the tests' flags."""
    env = os.environ | {"XLA_FLAGS": ""}
    finish(start_tiny("parts", "--online.steps", 33, env=env))
    finish(start_tiny("parts", env=env))
    finish(start_tiny("whole", env=env))
    assert_same_run(fastfocus.Run("parts"), fastfocus.Run("whole"), ended_at=33)


@pytest.mark.slow
def test_gymnasium_and_balanced_replay_resume_and_extend_exactly(tmp_path):
    data = fastfocus.generate_dataset("Hopper-v5", rows=300, policy="random", quiet=True)
    changes = {"dataset": data, "mixing": ["balanced"], "agent.kind": "iql", "road.period": 0}
    whole = tiny(tmp_path / "whole", **changes)
    tiny(tmp_path / "parts", **changes, online={"steps": 30})
    gym_task._adapter.cache_clear()  # As in a new process.
    assert_same_run(tiny(tmp_path / "parts", **changes), whole, ended_at=30)


@pytest.mark.slow
def test_what_a_kill_at_any_moment_leaves_resumes(unbroken, tmp_path):
    """A frozen process's folder is just what SIGKILL would leave, so one run gives many kills."""
    chance, live, copies = random.Random(0), tmp_path / "live", []
    process, seen = start_tiny(live, "--save-every", 0), None
    try:
        while process.poll() is None:
            time.sleep(chance.uniform(0, 0.01))
            process.send_signal(signal.SIGSTOP)
            while process.poll() is None and psutil.Process(process.pid).status() not in (
                "stopped",
                "zombie",
            ):
                time.sleep(0.001)
            now = {(path, path.stat().st_size) for path in live.rglob("*")}
            if now and now != seen:
                copies.append(shutil.copytree(live, tmp_path / str(len(copies))))
            seen = now
            process.send_signal(signal.SIGCONT)
    finally:
        process.kill()
    assert process.communicate()[1] == "" and len(copies) >= 20
    for folder in [live, *chance.sample(copies, 20)]:
        assert_same_run(tiny(folder), unbroken)


@pytest.mark.slow
def test_a_real_process_holds_the_lock_and_stops_on_sigterm(tmp_path):
    out, endless = tmp_path / "run", ("--offline.steps", "1e9", "--offline.checkpoint-every", "1e9")
    process = start_tiny(out, *endless)
    try:
        while (
            not (out / "training.csv").exists()
            or len((out / "training.csv").read_text().split()) < 3
        ):
            assert process.poll() is None
            time.sleep(0.1)
        with pytest.raises(fastfocus.InputError, match="Another process is writing"):
            tiny(out, offline={"steps": 1e9, "checkpoint_every": 1e9})
        process.terminate()
        assert (
            process.communicate()[1]
            == "Stopped by SIGTERM. Run the same command again to resume.\n"
        )
    finally:
        process.kill()
    assert process.returncode == 75 and fastfocus.Run(out).resume_points("wave-0")


def test_the_time_limit_stops_a_job_when_it_comes_and_not_before(tmp_path, monkeypatch):
    """On a clock that moves only when a row of training is logged: at steps 10, 20 and 30."""
    clock, append = [0], tables.Table.append

    def logged(table, rows):
        clock[0] += 60 * (table.path.name == "training.csv" and bool(rows))
        append(table, rows)

    monkeypatch.setattr(tables.Table, "append", logged)
    monkeypatch.setattr(stopping, "time", types.SimpleNamespace(monotonic=lambda: clock[0]))
    with pytest.raises(fastfocus.Stopped, match="--max-time") as stop:
        tiny(tmp_path, max_time="2.5m")
    assert list(fastfocus.Run(tmp_path).resume_points("wave-0")) == [30]
    assert isinstance(stop.value, Exception)


@pytest.mark.slow
@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize(
    ("owner", "phase", "goes_on"),
    [
        (training, "read_dataset", False),
        (launch, "make_plan", False),
        (stages, "pretrain", True),
        (stages, "audit", True),
        (launch, "_plot", False),
        (launch, "_write", False),
    ],
)
def test_a_signal_in_any_phase_ends_the_script(monkeypatch, owner, phase, goes_on, sent):
    """Only a phase with work to save `goes_on` to its next check."""
    original, entered = getattr(owner, phase), []

    def signalled(*arguments):
        signal.raise_signal(sent)
        entered.append(phase)
        return original(*arguments)

    monkeypatch.setattr(owner, phase, signalled)
    with pytest.raises(fastfocus.Stopped, match=sent.name) as stop, contextlib.suppress(Exception):
        tiny("run")
    assert bool(entered) == goes_on and not Path("run", "curves.png").exists()
    assert isinstance(stop.value, KeyboardInterrupt) == (sent == signal.SIGINT)


def test_long_work_is_cut_into_pieces_between_which_a_stop_is_heard(monkeypatch):
    clock, checks, done = [0.0], [], 0
    monkeypatch.setattr(stopping, "time", types.SimpleNamespace(monotonic=lambda: clock[0]))
    for first, count in stopping.pieces(5000, lambda: checks.append(clock[0])):
        assert first == done
        done, clock[0] = done + count, clock[0] + 0.05 * count
    assert done == 5000 and np.diff([*checks, clock[0]]).max() <= 1.5 * stopping.CHUNK_SECONDS


@pytest.mark.slow
def test_a_disk_that_fills_while_a_row_is_written(unbroken, tmp_path, monkeypatch):
    def cut_short(table, rows):
        if rows and rows[0].get("phase") == "online" and rows[0]["step"] > 30:
            with table.path.open("a") as file:
                file.write("online,0,40,al")
            raise OSError(errno.ENOSPC, "No space left on device")
        append(table, rows)

    append = tables.Table.append
    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(tables.Table, "append", cut_short)
        tiny(tmp_path, save_every=0)
    assert fastfocus.Run(tmp_path).resume_points("wave-1")
    assert_same_run(tiny(tmp_path), unbroken)


def test_a_finished_run_is_not_touched(copied):
    def written():
        return {path: path.stat().st_mtime_ns for path in copied.path.rglob("*")}

    before = written()
    tiny(copied.path)
    assert written() == before


@pytest.mark.parametrize(
    ("changes", "shown"),
    [
        ({"agent.polyak": 0.3}, "agent.polyak: 0.02 there, 0.3 here"),
        ({"seeds": 3}, "seeds: 2 there, 3 here"),
        ({"online.steps": 59}, "only be made longer"),
        ({"dataset": None}, "dataset: sha256"),
        ({"physics": "mjx"}, "physics: mujoco there, mjx here"),
    ],
)
def test_other_settings_are_refused_with_the_difference(copied, changes, shown):
    before = contents(copied.path)
    with pytest.raises(fastfocus.InputError, match=shown):
        tiny(copied.path, **changes)
    assert contents(copied.path) == before


@pytest.mark.slow
def test_raising_online_steps_equals_the_longer_run(unbroken, tmp_path):
    tiny(tmp_path, online={"steps": 33})
    assert_same_run(tiny(tmp_path), unbroken, ended_at=33)


def test_a_schedule_cannot_be_extended(tmp_path):
    with pytest.raises(fastfocus.Stopped):
        tiny(tmp_path, mixing=["decreasing"], max_time=0)
    with pytest.raises(fastfocus.InputError, match="'decreasing' depends on the total"):
        tiny(tmp_path, mixing=["decreasing"], online={"steps": 70})


@pytest.mark.slow
def test_raising_offline_steps_keeps_the_earlier_forks(unbroken, copied):
    run = tiny(copied.path, offline={"steps": 50})
    assert sorted(lane.checkpoint for lane in learners(run, "online")) == [40, 40, 50, 50]
    for name in ("evaluations", "audit", "mixing"):
        assert run.table(name).path.read_text().startswith(unbroken.table(name).path.read_text())
    assert set(run.audit["step"]) == {20, 40, 50}


@pytest.mark.slow
def test_the_default_folder_follows_the_settings():
    def folder(**changes):
        return tiny(None, dry_run=True, **changes).path

    made = tiny(None).path
    assert folder() == folder(online={"steps": 99}) == made
    assert len({made, folder(seeds=3), folder(online={"steps": 20})}) == 3


@pytest.mark.slow
def test_resume_takes_the_stored_settings_and_extends(unbroken, tmp_path):
    with pytest.raises(fastfocus.Stopped):
        tiny("run", online={"steps": 33}, max_time=0)
    assert train.main(["--resume", "run", "--quiet"]) == 0
    assert fastfocus.Run("run").evaluations["step"].max() == 40
    assert train.main(["--resume", "run", "--online.steps", "60", "--quiet"]) == 0
    assert_same_run(fastfocus.Run("run"), unbroken, ended_at=33)


@pytest.mark.slow
def test_resume_needs_neither_the_mazes_file_nor_the_datas_old_place(tmp_path):
    maze, data = shutil.copy(ENVS / "mazes" / "umaze.txt", "mine.txt"), shutil.copy(SAMPLE, "a.h5")
    tiny("run", env=maze, dataset=data, online={"steps": 9})
    Path(maze).unlink()
    Path(data).rename("b.h5")
    with pytest.raises(fastfocus.InputError, match="Give its place with --dataset"):
        fastfocus.train_run(resume="run", online={"steps": 10})
    fastfocus.train_run(resume="run", dataset="b.h5", online={"steps": 10}, quiet=True)
    run = fastfocus.train_run(resume="run", online={"steps": 11}, quiet=True)
    assert run.manifest.finished and run.training["step"][-1] == 11


@pytest.mark.slow
def test_a_fork_that_has_not_begun_resumes_after_it_is_moved_with_its_run(unbroken, copied):
    with pytest.raises(fastfocus.Stopped):
        fastfocus.finetune_run(copied.path, max_time=0, quiet=True)
    (fork,) = fastfocus.Run(copied.path.rename("moved")).forks()
    alone = shutil.copytree(fork.path, "a/b/alone")
    with pytest.raises(fastfocus.InputError, match="needs the checkpoints"):
        fastfocus.finetune_run(resume=alone)
    for line in (["--resume", str(fork.path)], ["moved", "--resume", alone]):
        assert finetune.main([*line, "--quiet"]) == 0
        for lane, learner in learners(fastfocus.Run(line[-1]), "online").items():
            assert_same_bits(learner, learners(unbroken, "online")[lane])


@pytest.mark.parametrize(
    ("changes", "shown"),
    [
        ({"agent.polyak": 0.3}, "agent.polyak: 0.02 there, 0.3 here"),
        ({"focus.definition": "equations"}, "authors there, equations here"),
        ({"online.steps": 59}, "only be made longer"),
        ({"env": "antmaze-large-play"}, "antmaze-umaze there"),
        ({"out": "elsewhere"}, "Leave out --out"),
    ],
)
def test_resume_refuses_other_settings(copied, changes, shown):
    before = contents(copied.path)
    with pytest.raises(fastfocus.InputError, match=shown):
        fastfocus.train_run(resume=copied.path, **changes)
    assert contents(copied.path) == before


def test_a_folder_that_cannot_be_used(tmp_path):
    (tmp_path / "audit.csv").write_text("mine")
    with pytest.raises(fastfocus.InputError, match="not from a run"):
        tiny(tmp_path)
    with pytest.raises(fastfocus.InputError, match="Cannot write to"):
        tiny(tmp_path / "audit.csv" / "run")
    assert (tmp_path / "audit.csv").read_text() == "mine"
