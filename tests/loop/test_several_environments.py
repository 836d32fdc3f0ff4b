"""online.envs, online.steps_per_update and agent.n_step in the whole loop."""

import numpy as np
import pytest

import fastfocus
from fastfocus.tasks.gym import task as gym_task
from tests.support import assert_same_run, learners, online_state, replay_of, run_with_stops, tiny

pytestmark = pytest.mark.slow

# No count here is a multiple of another, so chunks and evaluations end inside ticks.
SEVERAL = {
    "online": {"envs": 3, "steps_per_update": 2, "steps": 121, "warmup": 7, "penalty": True},
    "road.period": 0,
}


@pytest.fixture(scope="module")
def several(tmp_path_factory):
    return tiny(tmp_path_factory.mktemp("several"), **SEVERAL)


def test_each_environment_has_its_own_trajectory(several):
    replay, state = replay_of(several), online_state(several)
    continues = (replay.next_observations[:, :-3] == replay.observations[:, 3:]).all(-1)
    ends = [48, 49, 50, 99, 100, 101]  # Episodes have 17 steps.
    assert np.argwhere(~continues)[:, 1].tolist() == ends * 2
    assert np.argwhere(state.buffer.last)[:, 1].tolist() == ends * 2
    assert (
        len(np.unique(replay.observations[..., 0])) == len(np.unique(replay.actions[..., 0])) == 242
    )
    # A row has a return once its own episode has ended.
    np.testing.assert_allclose(replay.returns[:, :102], -500, rtol=1e-5)
    assert np.isneginf(replay.returns[:, 102:]).all()


def test_steps_count_all_the_environments_and_updates_follow_whole_ticks(several):
    state = online_state(several)
    assert state.buffer.size.tolist() == [121, 121]
    assert state.env.steps.tolist() == [[7, 6, 6]] * 2
    assert set(several.evaluations["step"]) == {20, 40, 25, 50, 75, 100, 121}
    assert state.learner.moments["actor"].count.tolist() == [40 + (120 - 7) // 2] * 2
    assert (several.training["td_loss"] > 0).all()


def test_a_period_is_an_episode_of_the_first_environment(several):
    assert several.mixing["step"].tolist() == [51, 51, 102, 102]
    np.testing.assert_allclose(several.mixing["share"], several.mixing["ratio"], rtol=1e-5)


def test_stopped_again_and_again_it_equals_the_unbroken_run(several, tmp_path):
    run, points = run_with_stops(tmp_path, every=5, **SEVERAL)
    assert any(wave == "wave-1" and step % 3 for wave, step in points)
    assert_same_run(run, several)


def test_extended_from_inside_a_tick_it_equals_the_longer_run(several, tmp_path):
    tiny(tmp_path, **SEVERAL, **{"online.steps": 62})
    longer = fastfocus.train_run(resume=tmp_path, online={"steps": 121}, quiet=True)
    assert_same_run(longer, several, ended_at=62)


@pytest.mark.parametrize("kind", ["sac", "iql"])
def test_every_rule_with_fewer_updates_than_ticks(tmp_path, kind):
    online = {"envs": 2, "steps_per_update": 5, "steps": 88}
    run = tiny(tmp_path, seeds=1, mixing=["table"], agent={"kind": kind}, online=online)
    assert set(run.training["health"]) == {"ok"} and (run.training["td_loss"] > 0).all()
    log = run.mixing
    # A period of 4 steps waits for an update, and that for the end of its tick.
    for rule in run.config.mixing:
        assert log["step"][log["mixing"] == rule].tolist() == [
            step + step % 2 for step in range(13, 89, 5)
        ]
    exact = ~np.isin(log["mixing"], ("decreasing", "balanced"))
    np.testing.assert_allclose(log["share"][exact], log["ratio"][exact], rtol=1e-6)
    assert 0.8 < log["share"][log["mixing"] == "balanced"].mean() < 1


def test_n_step_acts_in_both_phases(unbroken, tmp_path):
    def differ(run, phase):
        ours, theirs = (next(iter(learners(each, phase).values())) for each in (run, unbroken))
        return not all(map(np.array_equal, ours, theirs))

    single = {"agent": {"n_step": 1}, "quiet": True}
    assert differ(tiny(tmp_path / "run", online={"steps": 0}, **single), "offline")
    assert differ(fastfocus.finetune_run(unbroken.path, out=tmp_path / "fork", **single), "online")


def test_gymnasium_environments_step_together_and_resume(tmp_path):
    data = fastfocus.generate_dataset("Hopper-v5", rows=300, policy="random", quiet=True)
    changes = {"dataset": data, "agent.kind": "iql", "online.envs": 3, "seeds": 1}
    whole = tiny(tmp_path / "whole", **changes)
    tiny(tmp_path / "parts", **changes, online={"steps": 31})
    gym_task._adapter.cache_clear()  # As in a new process.
    assert_same_run(tiny(tmp_path / "parts", **changes), whole, ended_at=31)
    replay, last = replay_of(whole), online_state(whole).buffer.last
    continues = (replay.next_observations[:, :-3] == replay.observations[:, 3:]).all(-1)
    np.testing.assert_array_equal(continues, ~last[:, :-3])
