"""What earlier releases stored still opens, and what is stored now survives new settings."""

import csv
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import fastfocus
from fastfocus import finetune, train
from fastfocus.runs import code, migration
from fastfocus.runs.tables import COLUMNS
from tests.support import (
    DATA,
    SAMPLE,
    TINY,
    assert_same_to_rounding,
    contents,
    edited_package,
    learners,
    online_state,
)

FORKED = DATA / "format-1-forked.toml"


@pytest.fixture
def old(tmp_path):
    """A format 1 run with a fork, where the command that made it left it."""
    return fastfocus.Run(
        shutil.copytree(FORKED.with_suffix(""), "runs/antmaze-umaze-paper-5a860d37")
    )


@pytest.fixture
def same_code(old, monkeypatch):
    """As if no learner or rule had been edited since format 1."""
    stored = old.manifest.code | old.forks()[0].manifest.code
    current = code.current
    monkeypatch.setattr(
        code,
        "current",
        lambda *given: {key: stored.get(key, x) for key, x in current(*given).items()},
    )


def tables(run):
    return {name: run.table(name).path.read_bytes() for name in COLUMNS if name != "paths"}


@pytest.mark.slow
@pytest.mark.parametrize("name", ["format-1", "format-1-forked"])
def test_a_format_1_run_opens_whole(name):
    run = fastfocus.Run(shutil.copytree(DATA / name, "old"))
    before, stored = contents(run.path), run.audit
    assert len(learners(run, "online")) == len(run.config.mixing)
    assert run.config.focus.definition == "equations" and set(stored["definition"]) == {"equations"}
    again = fastfocus.audit_checkpoints(run.path, samples=run.config.focus.samples, quiet=True)
    np.testing.assert_allclose(again.heads["footprint"], stored["footprint"], rtol=1e-4)
    (section,) = fastfocus.write_report(run.path, out="report").sections
    assert "transfer" in [item.stem for item in section.items]
    for each in (run, *run.forks()):
        assert fastfocus.evaluate_run(each.path, episodes=1, out="scores", quiet=True).success.size
    assert contents(run.path) == before
    rows = tables(run)
    longer = fastfocus.train_run(resume=run.path, online={"steps": 30}, quiet=True)
    assert longer.mixing["step"].max() == 28 and set(longer.training["health"]) == {"ok"}
    assert tables(longer)["mixing"].startswith(rows["mixing"])


def test_its_episode_ends_are_recovered(old):
    assert np.flatnonzero(online_state(old).buffer.last).tolist() == [6, 13]


@pytest.mark.slow
def test_a_moved_run_and_its_fork_extend_with_their_old_rows_unchanged(old, same_code, capsys):
    (fork,) = old.forks()
    before = tables(old), tables(fork)
    assert finetune.main(["--resume", str(fork.path), "--online.steps", "30"]) == 0
    assert train.main(["--resume", str(old.path), "--online.steps", "30"]) == 0
    assert capsys.readouterr().out.count("An earlier release began this run") == 2
    assert len(fastfocus.write_report(old.path).sections) == 1
    assert train.main(["--resume", str(old.path), "--offline.steps", "20", "--quiet"]) == 0
    for run, rows in zip(map(fastfocus.Run, (old.path, fork.path)), before, strict=True):
        assert all(tables(run)[name].startswith(rows[name]) for name in rows)
        assert run.evaluations["step"].max() == 30 and set(run.audit["definition"]) == {"equations"}
        assert json.loads((run.path / "manifest.json").read_text())["format_version"] == 6
    assert old.audit["step"].tolist() == [10] * 4 + [20] * 4


@pytest.mark.slow
def test_the_same_commands_find_the_folders_that_format_1_gave_them(old, same_code):
    (fork,) = old.forks()
    for _ in range(2):  # The second time, their manifests are of today's format.
        run = fastfocus.train_run(FORKED, online={"steps": 30}, quiet=True)
        again = fastfocus.finetune_run(
            old.path, pools="low+every=10", mixing="fixed:0.5", quiet=True
        )
        assert (run.path, again.path) == (old.path, fork.path.resolve())
    assert run.config.focus.definition == again.config.focus.definition == "equations"
    other = fastfocus.train_run(FORKED, focus={"definition": "authors"}, dry_run=True, quiet=True)
    assert other.path != old.path


@pytest.mark.slow
def test_a_new_fork_repeats_format_1s_numbers_and_pools_with_it(old, same_code):
    (fork,) = old.forks()
    new = fastfocus.finetune_run(
        old.path, pools=["all", "low+every=10"], mixing=["road", "fixed:0.5"], quiet=True
    )
    ours = learners(new, "online")
    for run in (old, fork):
        ((lane, learner),) = learners(run, "online").items()
        assert_same_to_rounding(ours[lane], learner)
    data = old.path / "generated-data.hdf5"
    added = fastfocus.train_run(
        FORKED, dataset=data, first_seed=1, focus={"definition": "equations"}, quiet=True
    )
    (section,) = fastfocus.write_report([old.path, added.path]).sections
    assert ", 2 seeds (" in section.title


@pytest.mark.slow
def test_a_new_setting_orphans_no_run_and_no_fork(copied):
    fork = fastfocus.finetune_run(copied.path, mixing="none", online={"steps": 60}, quiet=True)
    shutil.copytree(
        copied.path, "runs/antmaze-umaze-quick-0123abcd", ignore=shutil.ignore_patterns("forks")
    )
    field = "    novelty: float = declare(0.5, PRETRAINING, traced=True)\n"
    env = edited_package(
        "config/learners.py", start := "class LearnerSettings(_Frozen):\n", start + field
    )
    script = f"""
import fastfocus
assert fastfocus.load_config().agent.novelty == 0.5
print(fastfocus.train_run({str(TINY)!r}, dataset={str(SAMPLE)!r}, quiet=True).name)
print(fastfocus.finetune_run({str(copied.path)!r}, mixing="none", quiet=True).name)
print(len(fastfocus.write_report({str(copied.path)!r}).sections))
"""
    shown = subprocess.check_output([sys.executable, "-c", script], env=env, text=True)
    assert shown.split() == ["antmaze-umaze-quick-0123abcd", fork.name, "1"]
    assert len(list(Path("runs").iterdir())) == len(copied.forks()) == 1


@pytest.fixture
def format_2():
    """A Gymnasium run that ended in the middle of its episodes, and whose data has moved."""
    return fastfocus.Run(shutil.copytree(DATA / "format-2", "old") + "/run"), "old/pendulum.hdf5"


@pytest.mark.slow
def test_a_format_2_run_and_its_fork_open_whole(format_2):
    run, data = format_2
    before = contents(run.path)
    again = fastfocus.audit_checkpoints(run, dataset=data, samples=100, quiet=True)
    np.testing.assert_allclose(again.heads["footprint"], run.audit["footprint"], rtol=1e-4)
    (summary,) = [
        x
        for name, x in fastfocus.write_report(run, out="report").tables.items()
        if "summary" in name
    ]
    assert [row["variant"] for row in summary.rows] == ["road", "fixed:0.5"]
    assert fastfocus.evaluate_run(run.forks()[0], episodes=1, out="scores", quiet=True).returns.size
    assert contents(run.path) == before


@pytest.mark.slow
def test_it_goes_on_with_the_rows_and_episodes_that_it_had(format_2):
    """Today the file gives three more rows, and a state holds no actions."""
    run, data = format_2
    assert len(fastfocus.load_dataset(data)) == run.manifest.data.transitions + 3
    rows = tables(run)
    longer = fastfocus.train_run(resume=run, dataset=data, online={"steps": 30}, quiet=True)
    assert all(tables(longer)[name].startswith(rows[name]) for name in rows)
    *_, theirs = csv.DictReader(
        (DATA / "format-2" / "training-of-30-steps.csv").read_text().splitlines()
    )
    for name in ("q", "td_loss", "gap"):
        assert longer.training[name][-1] == pytest.approx(float(theirs[name]), rel=1e-4)
    assert (
        fastfocus.train_run(resume=run, online={"steps": 20}, quiet=True).training["step"].max()
        == 20
    )
    fork = fastfocus.finetune_run(run, mixing="none", online={"steps": 20}, quiet=True)
    assert fork.manifest.data.sha256 == run.manifest.data.sha256


def test_a_newer_format_is_refused(copied):
    manifest = copied.path / "manifest.json"
    manifest.write_text(manifest.read_text().replace('"format_version": 6', '"format_version": 99'))
    with pytest.raises(fastfocus.InputError, match="has format 99"):
        fastfocus.write_report(copied.path)


@pytest.mark.parametrize(("precision", "same"), [("float32", True), ("bfloat16", False)])
def test_earlier_code_counts_as_later_code_only_where_their_numbers_agree(
    format_2, precision, same
):
    manifest = format_2[0].path / "manifest.json"
    fields = json.loads(manifest.read_text())
    fields["config"]["agent"]["precision"] = precision
    manifest.write_text(json.dumps(fields))
    first, *_, last = migration._SAME_NUMBERS[0]
    assert fields["code"]["learner"] == [first]
    assert fastfocus.Run(manifest.parent).manifest.code["learner"] == [last if same else first]


def assert_goes_on_as_it_would_have(run, folder):
    """Its learner now rounds differently, so it takes --resume. Its rule and pool do not."""
    given = {"dataset": DATA / "format-2" / "pendulum.hdf5", "online": {"steps": 30}, "quiet": True}
    with pytest.raises(fastfocus.InputError, match="the code of the learner has changed"):
        fastfocus.train_run(DATA / f"{folder}.toml", out=run.path, **given)
    longer = fastfocus.train_run(resume=run, **given)
    lines = (DATA / folder / "training-of-30-steps.csv").read_text().splitlines()
    for name in ("q", "td_loss", "value_loss"):
        theirs = [float(row[name]) for row in csv.DictReader(lines)]
        np.testing.assert_allclose(longer.training[name], theirs, rtol=1e-4)


@pytest.mark.slow
def test_a_format_3_run_opens_whole_and_goes_on_as_it_would_have():
    """Its manifest holds SAC's settings beside IQL's, and its tables have no `offline_sweep`."""
    run = fastfocus.Run(shutil.copytree(DATA / "format-3", "old") + "/run")
    data, before = DATA / "format-2" / "pendulum.hdf5", contents(run.path)
    assert not hasattr(run.config.agent, "temperature") and run.config.agent.heads == 2
    again = fastfocus.audit_checkpoints(run, dataset=data, samples=100, quiet=True)
    np.testing.assert_allclose(again.heads["footprint"], run.audit["footprint"], rtol=1e-4)
    assert len(fastfocus.write_report(run, out="report").tables["summary"].rows) == 3
    assert fastfocus.load_policy(run.forks()[0], 1).act(np.zeros(3)).shape == (1,)
    assert contents(run.path) == before
    assert_goes_on_as_it_would_have(run, "format-3")


@pytest.mark.slow
def test_a_format_4_run_opens_whole_and_goes_on_as_it_would_have():
    """It has no label, and its tables have none of the columns on episodes and margins."""
    run = fastfocus.Run(shutil.copytree(DATA / "format-4", "old") + "/run")
    before = contents(run.path)
    assert len(fastfocus.write_report(run, out="report").tables["comparison"].tidy) == 4
    assert np.isnan(run.evaluations["length"]).all() and contents(run.path) == before
    assert_goes_on_as_it_would_have(run, "format-4")


@pytest.mark.slow
def test_a_format_5_run_opens_whole_and_its_checkpoints_can_be_chosen_by_cv():
    """Its lanes and tables have no `by_cv`."""
    run = fastfocus.Run(shutil.copytree(DATA / "format-5", "old") + "/run")
    before, rows = contents(run.path), tables(run)
    assert len(fastfocus.write_report(run, out="report").tables["summary"].rows) == 2
    assert set(run.evaluations["by_cv"]) == {""} and contents(run.path) == before
    data = DATA / "format-2" / "pendulum.hdf5"
    longer = fastfocus.train_run(resume=run, dataset=data, online={"steps": 30}, quiet=True)
    assert all(tables(longer)[name].startswith(rows[name]) for name in rows)
    assert longer.evaluations["step"].max() == 30
    fork = fastfocus.finetune_run(run, by_cv="lowest", quiet=True)
    assert set(fork.pools["by_cv"]) == {"lowest"}


def test_earlier_mixing_rules_count_as_todays_in_a_learner_that_has_no_precision(copied):
    manifest = copied.path / "manifest.json"
    fields = json.loads(manifest.read_text())
    today = fields["code"]["mixing rule road"]
    fields["config"]["agent"], fields["code"]["mixing rule road"] = {"kind": "rebrac"}, ["1181200a"]
    manifest.write_text(json.dumps(fields))
    assert fastfocus.Run(copied.path).manifest.code["mixing rule road"] == today
