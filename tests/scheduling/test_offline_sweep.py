"""--offline.sweep: pretraining lanes that differ in a setting."""

import numpy as np
import pytest

import fastfocus
from fastfocus.runs.lane import Lane
from tests.support import assert_same_run, assert_same_to_rounding, learners, run_with_stops, tiny

SWEEP = {"offline.sweep": "agent.critic_rate=1e-3,5e-3"}
USUAL, FAST = "agent.critic_rate=0.001", "agent.critic_rate=0.005"


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    return tiny(tmp_path_factory.mktemp("swept"), **SWEEP)


@pytest.mark.slow
def test_each_value_is_the_run_that_has_that_setting(swept, unbroken):
    assert [len(lanes) for lanes in swept.manifest.waves.values()] == [4, 4]
    for point, alone in ((USUAL, unbroken), (FAST, tiny("fast", agent={"critic_rate": 5e-3}))):
        for phase in ("offline", "online"):
            together = learners(swept, phase)
            for lane, learner in learners(alone, phase).items():
                assert_same_to_rounding(
                    together[Lane(**vars(lane) | {"offline_sweep": point})], learner
                )
        own = swept.audit["offline_sweep"] == point
        np.testing.assert_allclose(swept.audit["score"][own], alone.audit["score"], rtol=1e-4)


@pytest.mark.slow
def test_it_resumes(swept, tmp_path):
    assert_same_run(run_with_stops(tmp_path / "run", 12, **SWEEP)[0], swept)


@pytest.mark.slow
def test_each_value_is_forked_audited_and_reported_under_its_name(swept, capsys):
    fork = fastfocus.finetune_run(swept, mixing="none", out="fork")
    shown = capsys.readouterr().out
    assert "minus the first" in shown and f"{FAST}: FOCUS audit CV" in shown
    assert fork.table("audit").read() == [
        row for row in swept.table("audit").read() if row["step"] == 40
    ]
    report = fastfocus.write_report([swept, fork], out="report")
    assert [FAST in section.title for section in report.sections] == [False, False, True]
    rows = report.tables["offline-sweep"].rows
    expected = [(point, rule, 2) for point in (USUAL, FAST) for rule in ("road", "none")]
    assert [(row["pretrained with"], row["variant"], row["seeds"]) for row in rows] == expected
    for row in rows:
        last = (swept.audit["offline_sweep"] == row["pretrained with"]) & (
            swept.audit["step"] == 40
        )
        footprints = swept.audit["footprint"][last].reshape(2, 4)
        assert row["audit CV"].value == pytest.approx(
            (footprints.std(1) / footprints.mean(1)).mean()
        )
    again = fastfocus.audit_checkpoints(swept, samples=600).heads
    assert sorted(again["score"]) == pytest.approx(sorted(swept.audit["score"]), rel=1e-5)
    assert f"Pretrained with {FAST}" in capsys.readouterr().out
    scored = fastfocus.evaluate_run(swept, episodes=1, out="scores", quiet=True).policies
    assert sorted(scored["offline_sweep"]) == [USUAL] * 4 + [FAST] * 4


@pytest.mark.slow
def test_a_fork_cannot_quietly_override_or_lose_a_swept_value(swept):
    with pytest.raises(fastfocus.InputError, match="was swept in pretraining"):
        fastfocus.finetune_run(swept, agent={"critic_rate": 0.1})
    with pytest.raises(fastfocus.InputError, match="cannot change in a fork"):
        fastfocus.finetune_run(swept, offline={"sweep": "agent.polyak=0.1"})


@pytest.mark.parametrize(
    ("sweep", "message"),
    [
        ("road.kappa=1,2", "Vary it with --sweep"),
        ("agent.heads=2,3", "cannot be swept"),
        ("agent.target_gap=1,2", "would change nothing"),
        ("agent.polyak=0.5,2", "at most 1"),
    ],
)
def test_what_cannot_be_swept(sweep, message):
    with pytest.raises(fastfocus.InputError, match=message):
        tiny("run", offline={"sweep": sweep})
