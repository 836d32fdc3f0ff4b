import logging
import shutil
from pathlib import Path

import flax.serialization
import h5py
import jax
import numpy as np
import pytest

import fastfocus
from fastfocus import audit, evaluate, finetune
from fastfocus.files import ENVS
from fastfocus.focus.footprints import Audit
from fastfocus.lanes.layout import take
from fastfocus.runs import snapshots
from fastfocus.runs.lane import Lane
from fastfocus.scheduling import ranking_stability as persistence
from fastfocus.scheduling.audit import Auditor
from fastfocus.scheduling.job import Job, knobs_of
from tests.support import (
    SAMPLE,
    WSRL,
    assert_same_bits,
    assert_same_to_rounding,
    learners,
    sample_columns,
    tiny,
)

ON_SAMPLE = {"dataset": SAMPLE, "env": "antmaze-umaze", "quiet": True}


def fork(run, out, **changes):
    return fastfocus.finetune_run(run.path, out=out, quiet=True, **changes)


def differ(a, b):
    return not all(np.array_equal(x, y) for x, y in zip(a, b, strict=True))


@pytest.mark.slow
def test_a_plain_fork_repeats_the_run_and_counts_once_in_its_report(unbroken, copied):
    assert finetune.main([str(copied.path), "--quiet"]) == 0
    (forked,) = copied.forks()
    for lane, learner in learners(forked, "online").items():
        assert_same_bits(learner, learners(unbroken, "online")[lane])
    (section,) = fastfocus.write_report(copied.path).sections
    assert "2 lanes are in more than one run. Each counts once." in section.notices


def test_online_factors_apply_to_swept_values():
    factors = {"actor_rate_factor": 0.5, "critic_rate_factor": 0.25, "target_entropy_factor": 2}
    config = fastfocus.load_config("paper", online=factors)
    lane = Lane(0, 20, "all", "none", "agent.critic_rate=0.004")
    knobs = knobs_of(config, lane)
    assert [knobs.actor_rate, knobs.critic_rate, knobs.target_entropy] == pytest.approx(
        [5e-5, 1e-3, -2]
    )


@pytest.mark.slow
def test_the_grid_compiles_once_and_a_lane_equals_itself_alone(unbroken, tmp_path, caplog):
    pools, mixing, brief = (
        ["all", "low", "high", "random"],
        ["none", "road", "fixed:0.3"],
        {"online.steps": 9},
    )
    with jax.log_compiles(), caplog.at_level(logging.WARNING):
        grid = fork(
            unbroken, tmp_path / "grid", pools=pools, mixing=mixing, checkpoints=[20, 40], **brief
        )
    assert caplog.text.count("Compiling jit(OnlineLoop_chunk)") == 1
    together = learners(grid, "online")
    assert len(together) == 48
    alone = fork(
        unbroken,
        tmp_path / "alone",
        pools=["high"],
        mixing=["fixed:0.3"],
        checkpoints=[20],
        first_seed=1,
        **brief,
    )
    ((lane, learner),) = learners(alone, "online").items()
    assert lane == Lane(1, 20, "high", "fixed:0.3")
    assert_same_to_rounding(learner, together[lane])
    for other in (Lane(1, 20, "low", "fixed:0.3"), Lane(1, 20, "high", "none")):
        assert differ(together[lane], together[other])
    audits = Audit.from_rows(grid.table("audit").read(), "seed", "step")
    for row in grid.table("pools").read():
        if row["pool"] == "low":
            assert row["heads"] == " ".join(
                map(str, sorted(audits[row["seed"], row["checkpoint"]].score.argsort()[:2]))
            )


@pytest.mark.slow
def test_windows_reaudits_and_state_pools(unbroken, tmp_path):
    pools = [
        "all",
        "low",
        "low+until=8",
        "low+until=30",
        "low+until=60",
        "low+every=15",
        "state",
        "state:4",
    ]
    run = fork(unbroken, tmp_path, pools=pools, seeds=1)
    by_pool = {lane.pool: learner for lane, learner in learners(run, "online").items()}
    assert_same_bits(by_pool["low+until=8"], by_pool["all"])
    assert_same_bits(by_pool["low+until=60"], by_pool["low"])
    assert differ(by_pool["low+until=30"], by_pool["all"]) and differ(
        by_pool["low+until=30"], by_pool["low"]
    )
    assert differ(by_pool["state"], by_pool["state:4"])
    assert run.pools["step"][run.pools["pool"] == "low+every=15"].tolist() == [0, 15, 30, 45, 60]


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["cql", "sac", "iql"])
def test_every_rule_realises_its_share_with_every_learner(tmp_path, kind):
    """Slices have 20 rows, so every tenth is exact."""
    run = tiny(tmp_path, seeds=1, mixing=["table"], agent={"kind": kind}, online={"steps": 88})
    assert set(run.training["health"]) == {"ok"} and np.isfinite(run.audit["score"]).all()
    log = run.mixing
    shares = {rule: log["share"][log["mixing"] == rule] for rule in run.config.mixing}
    assert len(shares) == 10 and not shares["none"].any()
    for tenths in range(1, 6):
        np.testing.assert_allclose(shares[f"fixed:0.{tenths}"], tenths / 10, rtol=1e-6)
    for rule in ("road", "uniform"):
        np.testing.assert_allclose(shares[rule], log["ratio"][log["mixing"] == rule], rtol=1e-6)
        assert set(shares[rule].round(3)) == {0.1, 0.2, 0.3, 0.4, 0.5}
    np.testing.assert_allclose(
        shares["decreasing"], 0.5 - 0.4 * (np.arange(20) * 4 + 1.5) / 80, atol=0.026
    )
    # Each online row enters with the weight of 7 offline rows, among 6,990.
    expected = 6990 / (6990 + 6.99 * np.arange(9, 89))
    assert shares["balanced"].mean() == pytest.approx(expected.mean(), abs=0.02)


@pytest.mark.slow
def test_wsrl_checkpoints_fork_on_many_seeds(tmp_path):
    small = {"steps": 6, "warmup": 2, "batch_size": 16}
    run = fastfocus.finetune_run(
        WSRL, seeds=2, online=small, task={"episode_steps": 5}, **ON_SAMPLE
    )
    first, second = learners(run, "online").values()
    assert differ(first, second) and set(run.evaluations["step"]) == {3000, 6}
    # Adam goes on counting, five ticks a step.
    assert [leaf for leaf in first if leaf.dtype == np.int32] == [3020, 3020, 3000, 3020]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"agent.heads": 8}, "cannot change in a fork"),
        ({"agent.kind": "iql"}, "cannot change in a fork"),
        ({"checkpoints": [30]}, "no checkpoint at step 30"),
        ({"seeds": 3}, "Seed 2 has 0 checkpoints"),
        ({"agent.penalty_weight": 1}, "would change nothing"),
        ({"env": "antmaze-large-play"}, "was trained in antmaze-umaze"),
    ],
)
def test_impossible_forks(unbroken, tmp_path, changes, cause):
    with pytest.raises(fastfocus.InputError, match=cause):
        fork(unbroken, tmp_path, **changes)


@pytest.mark.slow
def test_auditing_many_equals_auditing_each_and_the_runs_own(unbroken):
    many = fastfocus.audit_checkpoints(unbroken.path, samples=600, quiet=True).heads
    np.testing.assert_allclose(many["footprint"], unbroken.audit["footprint"], rtol=1e-6)
    alone = fastfocus.audit_checkpoints(
        unbroken.path / "checkpoints" / "offline" / "20", samples=600, quiet=True
    ).heads
    for name in ("footprint", "exposure", "footprint_low", "target_footprint"):
        np.testing.assert_allclose(alone[name], many[name][many["step"] == 20], rtol=1e-6)
    assert (many["footprint_low"] < many["footprint"]).all() and (
        many["footprint"] < many["footprint_high"]
    ).all()
    assert (many["target_footprint"] != many["footprint"]).all()


@pytest.mark.slow
def test_persistence_continues_the_runs_own_pretraining(unbroken, tmp_path, monkeypatch):
    compared, unchanged = [], persistence._unchanged
    monkeypatch.setattr(
        persistence, "_unchanged", lambda *x: compared.append(x[1]) or unchanged(*x)
    )
    lasting = fastfocus.audit_checkpoints(
        unbroken.path, samples=600, checkpoints=[20], persistence=True, quiet=True
    ).persistence
    longer = tiny(
        tmp_path,
        offline={
            "steps": 1020,
            "checkpoint_every": 10,
            "eval_every": 1e6,
            "first_checkpoint": 1020,
        },
        online={"steps": 0},
    )
    before, after = (
        Audit.from_rows(run.table("audit").read(), "seed", "step") for run in (unbroken, longer)
    )
    for seed, ours in enumerate(compared[-4:-2]):  # The online critics, after the last update.
        np.testing.assert_allclose(ours.footprint, after[seed, 1020].footprint, rtol=1e-6)
    expected = [
        before[seed, 20].footprint.argmax() == after[seed, 1020].footprint.argmax()
        for seed in (0, 1)
    ]
    assert (
        lasting["same_top_head"][
            (lasting["updates"] == 1000) & (lasting["critic"] == "online")
        ].tolist()
        == expected
    )
    assert set(lasting["definition"]) == {"authors"}
    assert sorted(set(lasting["updates"])) == [1, 10, 100, 1000]
    assert lasting["same_top_head"][
        (lasting["updates"] == 1) & (lasting["critic"] == "target")
    ].all()


@pytest.mark.slow
def test_the_audit_command_on_wsrl_checkpoints_of_two_depths(tmp_path, capsys):
    def shallower(tree):
        if not isinstance(tree, dict):
            return tree
        return {
            key: shallower(value)
            for key, value in tree.items()
            if key not in ("Dense_3", "LayerNorm_3")
        }

    state = flax.serialization.msgpack_restore((WSRL / "checkpoint").read_bytes())
    (tmp_path / "checkpoint_3000").write_bytes(
        flax.serialization.msgpack_serialize(shallower(state))
    )
    line = [
        WSRL,
        tmp_path / "checkpoint_3000",
        "--dataset",
        SAMPLE,
        "--env",
        "antmaze-umaze",
        "--samples",
        "all",
        "--out",
        "out",
    ]
    assert audit.main(list(map(str, line))) == 0
    assert "6,990 calibration rows" in capsys.readouterr().out
    assert len((tmp_path / "out" / "audit.csv").read_text().splitlines()) == 21


def test_bad_checkpoints_name_the_cause(copied, tmp_path):
    (tmp_path / "cut").write_bytes((WSRL / "checkpoint").read_bytes()[:9999])
    for file in copied.path.glob("checkpoints/offline/20/*/ocdbt.process_0/d/*"):
        file.write_bytes(b"")
    cases = [
        ("cut", ON_SAMPLE, "cut off"),
        ("absent", {}, "no run or checkpoint"),
        (WSRL, {}, "Give --dataset"),
        (WSRL, {"dataset": "minari:sample/hopper-v0"}, "do not fit"),
        (copied.path, {}, "is damaged"),
        (copied.path, {"out": copied.path}, "would be replaced"),
    ]
    for path, given, cause in cases:
        with pytest.raises(fastfocus.InputError, match=cause):
            fastfocus.audit_checkpoints(path, **given)


@pytest.mark.slow
def test_evaluate_and_replay(unbroken, tmp_path):
    assert (
        evaluate.main([str(unbroken.path), "--episodes", "3", "--replay", "--out", "scores"]) == 0
    )
    assert "Brax visualizer" in (tmp_path / "scores" / "replay.html").read_text()
    result = fastfocus.evaluate_run(
        unbroken.path, episodes=2, checkpoints=["all"], out="scores", quiet=True
    )
    assert result.success.shape == (6, 2) and result.policies["step"].tolist() == [
        60,
        60,
        40,
        40,
        20,
        20,
    ]


@pytest.mark.slow
def test_a_saved_policy_records_a_dataset(unbroken):
    path = fastfocus.generate_dataset(policy=unbroken, rows=1001, noise=0, quiet=True)
    job = Job(unbroken.config, unbroken.manifest.task)
    state = take(snapshots.load(snapshots.of_run(unbroken, "online")[:1], job.template), 0)
    with h5py.File(path) as file:
        policy = job.learner.networks.policy(
            state.params["actor"], state.scaling(file["observations"][()])
        )
        noise = (np.arctanh(file["actions"]) - policy.mean) / np.exp(policy.log_std)
    assert np.abs(noise.mean(0)).max() < 0.12 and np.abs(noise.std(0) - 1).max() < 0.1
    with pytest.raises(fastfocus.InputError, match="no rewarded row"):
        fastfocus.load_dataset(path)


@pytest.mark.slow
def test_audits_follow_the_definition(unbroken, tmp_path):
    """Training's own audit, the command, and audits during fine-tuning."""
    runs = {
        name: fork(
            unbroken,
            tmp_path / name,
            pools=["low:1+every=1"],
            focus={"definition": name},
            online={"steps": 30},
        )
        for name in ("authors", "equations")
    }
    for name, run in runs.items():
        given = {"samples": 600, "checkpoints": [40], "focus": {"definition": name}, "quiet": True}
        again = fastfocus.audit_checkpoints(unbroken.path, **given).heads
        np.testing.assert_allclose(run.audit["score"], again["score"], rtol=1e-6)
        assert set(run.audit["definition"]) == set(again["definition"]) == {name}
        job = Job(run.config, run.manifest.task)
        auditor = Auditor(job.use(fastfocus.load_dataset(SAMPLE, "antmaze-umaze")))
        layout, _, models = next(auditor.restored(snapshots.of_run(run, "online")))
        last = auditor.audit(layout, models, 2)
        assert run.pools["heads"][run.pools["step"] == 30].tolist() == [
            str(each.score.argmin()) for each in last
        ]
    ours, theirs = runs.values()
    assert (ours.audit["footprint"] != theirs.audit["footprint"]).all()
    report = fastfocus.write_report([ours.path, theirs.path])
    for section, name in zip(report.sections, runs, strict=True):
        prefix = section.items[0].stem.removesuffix("runs")
        for file in ("audit.csv", "audit.tex", "summary.csv", "transfer.tex"):
            assert name in (report.page.parent / f"{prefix}{file}").read_text()


@pytest.mark.slow
def test_per_state_pools_follow_the_definition(unbroken, tmp_path):
    """With no bias a row's errors have both signs, so its reference decides between heads."""
    changes = {"pools": "state:1", "task.reward_bias": 0, "online.steps": 20}
    ours, theirs = (
        learners(fork(unbroken, tmp_path / name, focus={"definition": name}, **changes), "online")
        for name in ("authors", "equations")
    )
    assert all(differ(ours[lane], theirs[lane]) for lane in ours)


@pytest.mark.slow
def test_a_fork_with_other_rewards_audits_with_those_of_pretraining(unbroken, tmp_path):
    changes = {"task.reward_scale": 1, "agent.discount": 0.9, "online.steps": 9}
    run = fork(unbroken, tmp_path, pools="low", **changes)
    own = unbroken.audit["step"] == 40
    np.testing.assert_allclose(run.audit["score"], unbroken.audit["score"][own], rtol=1e-6)


@pytest.mark.slow
def test_two_of_wsrls_checkpoints_of_one_shape_are_not_merged(tmp_path):
    state = flax.serialization.msgpack_restore((WSRL / "checkpoint").read_bytes())
    output = state["state"]["params"]["modules_actor"]["Dense_0"]
    output["bias"] = output["bias"] + 1e-6
    Path("checkpoint_3000").write_bytes(flax.serialization.msgpack_serialize(state))
    small = {"online": {"steps": 6, "warmup": 2, "batch_size": 16}, "task.episode_steps": 5}
    runs = [fastfocus.finetune_run(x, **small, **ON_SAMPLE) for x in (WSRL, "checkpoint_3000")]
    assert len(fastfocus.write_report(runs).sections) == 2


@pytest.mark.slow
@pytest.mark.parametrize(
    "command",
    [
        lambda **given: fastfocus.finetune_run("run", dry_run=True, online={"steps": 9}, **given),
        lambda **given: fastfocus.audit_checkpoints("run", samples=600, **given),
    ],
)
def test_other_data_is_said_or_refused_and_an_edited_maze_is_refused(command, capsys):
    maze, data = shutil.copy(ENVS / "mazes" / "umaze.txt", "mine.txt"), shutil.copy(SAMPLE, "a.h5")
    tiny("run", env=maze, dataset=data, offline={"steps": 1}, online={"steps": 0})
    np.savez("other.npz", **{key: column[:6300] for key, column in sample_columns().items()})
    command(dataset="other.npz", env=maze)
    assert "other.npz is not the data that" in capsys.readouterr().out
    Path(data).rename("moved.h5")
    with pytest.raises(fastfocus.InputError, match=r"other\.npz is not the data that"):
        command(dataset="other.npz")
    command(dataset="moved.h5")
    assert "Warning" not in capsys.readouterr().out
    Path(maze).write_text(Path(maze).read_text().replace("###.#", "##..#"))
    with pytest.raises(fastfocus.InputError, match="has been edited"):
        command(dataset="moved.h5", env=maze)
