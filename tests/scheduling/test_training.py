"""The whole loop, and what makes its lanes independent."""

import json
import logging
import re
from pathlib import Path

import jax
import numpy as np
import pytest

import fastfocus
from fastfocus import train
from fastfocus.lanes import layout as lanes
from fastfocus.lanes.budget import Budget
from fastfocus.randomness import Stream
from fastfocus.runs import snapshots
from fastfocus.runs.lane import Lane
from fastfocus.scheduling.evaluation import Evaluator
from fastfocus.scheduling.job import Job
from fastfocus.scheduling.offline import OfflinePhase
from tests.support import (
    SAMPLE,
    TINY,
    assert_same_bits,
    assert_same_to_rounding,
    learners,
    replay_of,
    tiny,
)


def test_the_run_folder(unbroken):
    manifest = json.loads((unbroken.path / "manifest.json").read_text())
    assert (manifest["format_version"], manifest["config"]["physics"], manifest["precision"]) == (
        6,
        "mujoco",
        "float32",
    )
    assert manifest["versions"]["jax"] == jax.__version__ and len(manifest["data"]["sha256"]) == 64
    assert unbroken.evaluations["step"].tolist() == np.repeat([20, 40, 25, 50, 60], 2).tolist()
    assert len(unbroken.audit["head"]) == 2 * 2 * 4
    assert unbroken.mixing["step"][::2].tolist() == list(range(12, 61, 4))
    assert unbroken.mixing["ratio"][:10:2].tolist() == [0.1, 0.2, 0.3, 0.4, 0.5]
    assert np.isfinite(unbroken.mixing["reward"]).all()
    assert (unbroken.path / "curves.png").read_bytes().startswith(b"\x89PNG")
    assert [path.name for path in unbroken.path.glob("checkpoints/resume/*/*")] == ["60"]


def test_replay_keeps_a_time_outs_last_observation_and_starts_afresh(unbroken):
    replay = replay_of(unbroken)
    continues = (replay.next_observations[:, :-1] == replay.observations[:, 1:]).all(-1)
    assert np.argwhere(~continues)[:, 1].tolist() == [16, 33, 50] * 2
    assert (replay.masks == 1).all() and (replay.rewards == -5).all()
    assert len(np.unique(replay.observations[:, ::17, 0])) == 8
    env = fastfocus.make_env("antmaze-umaze", "mujoco")
    again = env.step(
        env.state_from(replay.observations[0, 16], jax.random.key(0)), replay.actions[0, 16]
    )
    np.testing.assert_allclose(again.observation, replay.next_observations[0, 16], atol=0.05)


def test_each_evaluation_has_starts_of_its_own_seed_and_step(unbroken):
    job = Job(unbroken.config, unbroken.manifest.task)
    layout, saved = job.layout(2), snapshots.of_run(unbroken, "offline")[-2:]
    model = job.model(layout, layout.put(snapshots.load(saved, job.template)), [Lane(0)])
    goals = [
        Evaluator(job).play(layout, model, [0, 1], [step] * 2, stream, 2).goals
        for step, stream in [
            (1, Stream.OFFLINE_EVALUATION),
            (2, Stream.OFFLINE_EVALUATION),
            (1, Stream.ONLINE_EVALUATION),
        ]
    ]
    assert len(np.unique(np.array(goals)[..., 0])) == 12


@pytest.mark.slow
def test_offline_and_online_rewards_share_one_transform(tmp_path):
    changes = {"task": {"reward_scale": 2, "reward_bias": -3}, "online": {"penalty": True}}
    run = tiny(tmp_path, **changes)
    data = fastfocus.load_dataset(SAMPLE, "antmaze-umaze")
    Job(run.config, run.manifest.task).use(data)
    replay = replay_of(run)
    assert (set(data.rewards), set(replay.rewards.ravel())) == ({-3, -1}, {-3})
    # With the penalty on, a row gets its return when its episode ends.
    np.testing.assert_allclose(replay.returns[:, :51], data.columns.returns.min(), rtol=1e-5)
    assert np.isneginf(replay.returns[:, 51:]).all()
    assert (run.training["gap"] != 0).all()


@pytest.mark.slow
def test_what_a_person_sees(capsys):
    line = list(map(str, ["--config", TINY, "--data.rows", "8016"]))
    assert train.main(line) == 0
    shown = capsys.readouterr()
    for part in ("Device  CPU", "Preset  quick", "antmaze-short-u", "generated", "updates/s"):
        assert part in shown.out
    assert shown.err == "" and len(shown.out.splitlines()) <= 24
    (folder,) = Path("runs").iterdir()
    ending = shown.out[shown.out.index("Success rate") :].splitlines()
    assert "95%" in ending[0] and "audit CV" in ending[4] and "authors" in ending[4]
    assert [each.split()[0] for each in ending[1:4]] == ["pretrained", "fine-tuned", "paired"]
    assert f"Learning curves: {folder / 'curves.png'}" in ending
    assert f"Next: python -m fastfocus.report {folder}" in ending
    assert shown.out.count("departures.txt") == 1 and "agent.heads" not in shown.out
    listed = (folder / "departures.txt").read_text()
    assert "agent.heads=4 (10)" in listed and "--config paper" in listed
    train.main(line)
    assert "nothing is redone" in capsys.readouterr().out


def test_a_run_that_would_end_in_its_warm_up_says_so(capsys):
    assert train.main("--online.steps 3000 --dry-run".split()) == 0
    assert "before its first update at step 4,008" in capsys.readouterr().out


def test_data_that_names_no_task_is_taken_for_d4rls(unbroken):
    assert unbroken.manifest.task.name == "antmaze-umaze"


@pytest.mark.slow
def test_seed_3_alone_and_among_16(tmp_path):
    brief = {"offline.steps": 1, "online.steps": 9}
    among, alone = (
        tiny(tmp_path / "a", seeds=16, **brief),
        tiny(tmp_path / "b", seeds=1, first_seed=3, **brief),
    )
    for phase in ("offline", "online"):
        ((lane, learner),) = learners(alone, phase).items()
        assert_same_to_rounding(learner, learners(among, phase)[lane])
    first, second, *_ = learners(among, "offline").values()
    assert not np.array_equal(first[1], second[1])


@pytest.mark.slow
def test_logging_and_evaluating_more_often_changes_nothing(unbroken, tmp_path):
    other = tiny(tmp_path, log_every=3, offline={"eval_every": 7})
    for lane, learner in learners(other, "online").items():
        assert_same_bits(learner, learners(unbroken, "online")[lane])


@pytest.mark.slow
def test_lanes_that_do_not_fit_run_in_waves_that_compile_once(
    unbroken, tmp_path, monkeypatch, caplog
):
    monkeypatch.setattr(Budget, "free_bytes", lambda *_: 1.2e6)
    lanes._over_lanes.cache_clear()  # Or another test's program would serve.
    with jax.log_compiles(), caplog.at_level(logging.WARNING):
        run = tiny(tmp_path, seeds=5)
    assert [len(wave) for wave in run.manifest.waves.values() if wave[0].phase == "online"] == [
        2,
        2,
        1,
    ]
    assert caplog.text.count("Compiling jit(OnlineLoop_chunk)") == 1
    for lane, learner in learners(unbroken, "online").items():
        assert_same_bits(learner, learners(run, "online")[lane])


@pytest.mark.slow
def test_a_swept_lane_equals_the_plain_run_of_its_value(unbroken, tmp_path):
    swept = learners(
        fastfocus.finetune_run(
            unbroken.path, out=tmp_path, seeds=1, sweep=["agent.critic_rate=1e-3,5e-3"]
        ),
        "online",
    )
    same, other = (
        swept[Lane(0, 40, "all", "road", f"agent.critic_rate={x}")] for x in (0.001, 0.005)
    )
    assert_same_bits(same, learners(unbroken, "online")[Lane(0, 40, "all", "road")])
    assert not all(map(np.array_equal, same, other))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("bias", "health"), [(np.nan, "nan"), (-1100, "diverged"), (600, "diverged"), (-900, "ok")]
)
def test_a_failed_lane_is_flagged_and_counted_and_harms_no_other(
    unbroken, tmp_path, monkeypatch, bias, health
):
    """Q can be from -500 to 5."""

    def spoiled(self):
        state = start(self)
        output = state.learner.params["critic"]["output"]
        output["bias"] = jax.device_put(np.float32([[0], [bias]]), output["bias"].sharding)
        return state

    start = OfflinePhase.start
    monkeypatch.setattr(OfflinePhase, "start", spoiled)
    run = tiny(tmp_path / "run")
    assert {(row["seed"], row["health"]) for row in run.table("training").read()} == {
        (0, "ok"),
        (1, health),
    }
    lane = Lane(0, 40, "all", "road")
    assert_same_bits(learners(run, "online")[lane], learners(unbroken, "online")[lane])
    row = fastfocus.write_report(run.path).tables["summary"].rows[0]
    assert row["failed"] == f"{int(health != 'ok')} of 2" and np.isfinite(row["fine-tuned"]).all()


@pytest.mark.slow
def test_the_whole_loop_on_mjx_never_calls_the_host(tmp_path, monkeypatch):
    programs, compile_ = {}, lanes._over_lanes

    def watched(mesh, owner, method, *rest):
        program = compile_(mesh, owner, method, *rest)

        def call(*arguments):
            if (name := f"{type(owner).__name__}.{method.__name__}") not in programs:
                programs[name] = str(program.trace(*arguments).jaxpr)
            return program(*arguments)

        return call

    monkeypatch.setattr(lanes, "_over_lanes", watched)
    run = tiny(tmp_path, physics="mjx", online={"steps": 20})
    assert run.manifest.finished and set(run.training["health"]) == {"ok"}
    assert np.isfinite(replay_of(run).next_observations).all()
    assert {"OfflineLoop.chunk", "OnlineLoop.chunk", "EvaluationLoop.chunk"} <= programs.keys()
    assert not any("callback" in text for text in programs.values())
    assert not re.search("cholesky|triangular_solve", programs["OnlineLoop.chunk"])


def test_dry_run_plans_and_writes_nothing(tmp_path, capsys):
    assert (
        train.main("--config paper --seeds 4 --checkpoints all --pools all low --dry-run".split())
        == 0
    )
    shown = capsys.readouterr().out
    assert (
        "4 pretraining lanes" in shown
        and "64 fine-tuning lanes in" in shown
        and "GB of disk" in shown
    )
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
@pytest.mark.parametrize("name", ["hopper-v0", "antmaze-umaze-v0"])
def test_minari_samples_train(tmp_path, name):
    run = tiny(tmp_path, dataset=f"minari:sample/{name}", agent={"kind": "iql"})
    assert set(run.training["health"]) == {"ok"} and np.isfinite(run.evaluations["return"]).all()
    assert np.isfinite(run.evaluations["score"]).all() == (name == "hopper-v0")


@pytest.mark.slow
def test_trackers(tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    run = tiny(tmp_path, tensorboard=True, wandb="project")
    events = EventAccumulator(str(tmp_path / "tensorboard" / "seed-1_from-40_all_road")).Reload()
    rows = [
        row for row in run.table("training").read() if (row["phase"], row["seed"]) == ("online", 1)
    ]
    assert [(each.step, each.value) for each in events.Scalars("training/q")] == [
        (row["step"], pytest.approx(row["q"])) for row in rows
    ]
    (log,) = tmp_path.glob("wandb/offline-run-*/*.wandb")
    assert b"seed-1_from-40_all_road/evaluations/success" in log.read_bytes()
