"""Nothing that is finished is lost, whatever is done next and wherever the run is kept."""

import contextlib
import functools
import random
import shutil
from pathlib import Path

import pytest

import fastfocus
from fastfocus.lanes.budget import Budget
from fastfocus.runs import tables
from tests.support import SAMPLE, assert_same_run, contents, learners, stop_at_check, tiny

RESULTS = ("evaluations", "paths", "audit", "training")
# More episodes at the end, so that a final evaluation cannot pass for an ordinary one.
FINAL = {"evaluation.final_episodes": 3}


def results(run):
    return {name: run.rows(name) for name in RESULTS}


def kept(run):
    return {
        x: y
        for phase in ("offline", "online")
        for x, y in contents(run.path / "checkpoints" / phase).items()
    }


def stopped(action, check):
    with pytest.MonkeyPatch.context() as patch, contextlib.suppress(fastfocus.Stopped):
        stop_at_check(patch, check)
        return action()


@pytest.mark.slow
def test_a_stopped_extension_leaves_the_finished_result_and_its_command_answers(capsys):
    first = tiny(None, **FINAL)
    before, summary = results(first), fastfocus.write_report(first).tables["summary"].rows[0]
    assert stopped(lambda: tiny(None, online={"steps": 120}, **FINAL), 9) is None
    assert max(first.resume_points("wave-1")) > 75
    row = fastfocus.write_report(first).tables["summary"].rows[0]
    assert row == summary | {"unfinished": 2} and row["step"] == 60
    for finish_it in (False, True):
        if finish_it:
            assert tiny(None, online={"steps": 120}, **FINAL).path == first.path
        files = contents(first.path)
        again = tiny(None, quiet=False, **FINAL)
        assert (
            again.path == first.path and results(again) == before and contents(first.path) == files
        )
        assert "nothing is redone" in capsys.readouterr().out
    assert fastfocus.write_report(first).tables["summary"].rows[0]["step"] == 120


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_any_sequence_of_run_stop_extend_and_fork_keeps_every_finished_result(seed):
    chance, asked, finished = random.Random(seed), {"offline.steps": 20, "online.steps": 12}, []

    def train(lengths):
        return tiny("run", **lengths, **FINAL)

    def fork(steps):
        return fastfocus.finetune_run("run", checkpoints=20, online={"steps": steps}, quiet=True)

    action = functools.partial(train, asked)
    for turn in range(10):
        if run := stopped(action, chance.choice([1, 2, 4, 7]) if turn % 3 else 10**6):
            finished.append((action, results(run), kept(run)))
        for repeat, rows, checkpoints in finished:
            run = repeat()
            assert results(run) == rows and checkpoints.items() <= kept(run).items()
            stored = results(fastfocus.Run(run))
            assert all(stored[name].count(row) == 1 for name in RESULTS for row in rows[name])
        choice = chance.choice(
            ["same", "online.steps", "online.steps", "offline.steps", "fork", "free disk"]
        )
        if choice == "fork":
            action = functools.partial(fork, asked["online.steps"])
        else:
            if choice == "free disk":
                shutil.rmtree("run/checkpoints/resume", ignore_errors=True)
            elif choice != "same":
                asked = asked | {choice: asked[choice] + chance.choice([1, 13, 20])}
            action = functools.partial(train, asked)
    assert len(finished) >= 4


@pytest.mark.slow
def test_a_run_whose_replay_was_deleted_keeps_its_rows_while_it_catches_up(unbroken, copied):
    whole = tiny(shutil.copytree(copied.path, "whole"), online={"steps": 70})
    shutil.rmtree(copied.path / "checkpoints" / "resume")
    assert stopped(lambda: tiny(copied.path, online={"steps": 70}), 4) is None
    assert results(copied) == results(unbroken)
    assert_same_run(tiny(copied.path, online={"steps": 70}), whole)


@pytest.mark.slow
@pytest.mark.parametrize("finished", [True, False])
def test_a_cut_off_resume_point_changes_nothing(copied, finished):
    if not finished:
        assert stopped(lambda: tiny(copied.path, online={"steps": 99}), 5) is None
        copied.table("evaluations").append([copied.rows("evaluations")[-1] | {"step": 98}])
    for file in copied.path.glob("checkpoints/resume/*/*/ocdbt.process_0/d/*"):
        file.write_bytes(file.read_bytes()[:20])
    before = contents(copied.path)
    with pytest.raises(fastfocus.InputError, match=r"is damaged.*Delete it"):
        tiny(copied.path, online={"steps": 99})
    assert contents(copied.path) == before


@pytest.mark.slow
def test_stray_files_are_ignored_and_left(copied):
    clean = tiny(shutil.copytree(copied.path, "clean"), online={"steps": 70})
    folders = [
        copied.path,
        *(
            x
            for x in copied.path.rglob("*")
            if x.is_dir() and len(x.relative_to(copied.path).parts) < 5
        ),
    ]
    strays = [
        folder / name for folder in folders for name in (".DS_Store", "._60", "99", "notes/a")
    ]
    strays = [path for path in strays if "resume/wave-1/60" not in str(path)]
    for path in strays:
        path.parent.mkdir(exist_ok=True)
        path.write_text("stray")
    assert_same_run(tiny(copied.path, online={"steps": 70}), clean)
    assert all(path.exists() for path in strays)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["study [v2]", "a\\b", "50% é*?|#{x}"])
def test_odd_folder_names(unbroken, tmp_path, name):
    tiny(name, online={"steps": 50})
    assert_same_run(tiny(name), unbroken, ended_at=50)
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_checkpoints_that_earlier_formats_left_unmerged_open(unbroken, copied):
    for file in copied.path.glob("checkpoints/*/*/*/manifest.ocdbt"):
        file.unlink()
        shutil.rmtree(file.with_name("d"))
    assert_same_run(copied, unbroken)


@pytest.mark.slow
def test_a_project_moved_with_its_data_run_and_forks(unbroken):
    Path("project").mkdir()
    run = tiny("project/run", dataset=shutil.copy(SAMPLE, "project/a.h5"), online={"steps": 0})
    assert (
        stopped(lambda: fastfocus.finetune_run(run, out="project/fork", online={"steps": 60}), 1)
        is None
    )
    Path("project").rename("elsewhere")
    fork = fastfocus.finetune_run(resume="elsewhere/fork", quiet=True)
    assert learners(fork, "online").keys() == learners(unbroken, "online").keys()
    assert fastfocus.audit_checkpoints("elsewhere/run", samples=600, quiet=True).heads["seed"].size


@pytest.mark.slow
def test_the_tables_are_read_as_often_for_many_waves_as_for_few(monkeypatch):
    reads, stored = [], tables.Table._stored
    monkeypatch.setattr(tables.Table, "_stored", lambda *args: reads.append(1) or stored(*args))
    monkeypatch.setattr(Budget, "wave_size", lambda *_: 2)
    counts = []
    for seeds in (2, 8):
        reads.clear()
        assert len(tiny(f"run-{seeds}", seeds=seeds).manifest.waves) == seeds
        counts.append(len(reads))
    assert counts[0] == counts[1]
