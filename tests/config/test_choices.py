"""A setting either acts or is refused, and a preset equals its source or says how it departs."""

from pathlib import Path

import jax
import numpy as np
import pytest

import fastfocus
from fastfocus import train
from fastfocus.agents.interface import UpdateContext
from fastfocus.agents.registry import make_learner
from fastfocus.agents.sac import Sac
from fastfocus.transitions import Batch
from tests.support import SAMPLE

HOPPER = "minari:sample/hopper-v0"


def planned(capsys, line):
    status = train.main([*line.split(), "--dry-run"])
    shown = capsys.readouterr()
    return status, shown.err or " ".join(shown.out.split())


@pytest.mark.slow
@pytest.mark.parametrize(
    "line",
    [
        "--sweep agent.target_gap=0.2,5",
        "--config paper --sweep agent.target_gap=0.2,5",
        "--sweep agent.expectile=0.7,0.9",
        "--sweep agent.polyak=0.1,0.2 --online.steps 0",
        "--sweep agent.polyak=0.1,0.2 --online.steps 4000",
        "--sweep road.kappa=1,2 --mixing none uniform",
        "--sweep road.period=8,16 --mixing fixed:0.5",
        "--config paper --sweep agent.cloning=0,1",
        "--agent.expectile 0.7",
        "--agent.target-gap 5",
        "--agent.kind iql --agent.temperature 0.5",
        "--agent.kind sac --agent.penalty-weight 5",
        "--config small --agent.cloning-rows all",
        "--config rlpd --agent.last-gain 1",
        "--road.exploration 5 --mixing uniform",
        "--focus.threshold 0.3 --pools low",
        f"--dataset {SAMPLE} --data.linger 50",
        f"--dataset {HOPPER} --task.goal wsrl",
        f"--dataset {HOPPER} --physics mjx",
    ],
)
def test_what_would_change_nothing_is_refused(capsys, line):
    status, shown = planned(capsys, line)
    assert status == 2 and "would change nothing" in shown


@pytest.mark.slow
@pytest.mark.parametrize(
    "line",
    [
        "--config calql --sweep agent.target_gap=0.2,5",
        "--config paper --agent.target-gap 5",
        "--agent.kind iql --sweep agent.expectile=0.7,0.9",
        "--sweep road.kappa=1,2 --mixing none road",
        "--config small --sweep agent.cloning=0,1 --agent.cloning-rows all",
        "--agent.kind iql --mixing none",
        "--focus.threshold 0.3 --pools outliers+every=800",
    ],
)
def test_the_same_settings_pass_where_they_act(capsys, line):
    status, shown = planned(capsys, line)
    assert status == 0 and "Warning" not in shown


def test_a_size_of_work_that_is_not_done_is_pointed_out(capsys):
    status, shown = planned(capsys, f"--dataset {SAMPLE} --data.rows 500")
    assert status == 0 and "Warning: data.rows would change nothing" in shown


def test_a_file_must_act_by_itself_or_with_the_flags(capsys):
    Path("a.toml").write_text("agent.expectile = 0.7\nagent.penalty_weight = 2")
    assert planned(capsys, "--config a.toml --agent.kind iql")[0] == 0
    assert "agent.expectile would change nothing" in planned(capsys, "--config a.toml")[1]


def test_another_learner_does_not_get_the_presets_cloning(capsys):
    assert fastfocus.load_config(agent={"kind": "iql"}).agent.cloning == 0
    assert "quick: iql with 10-step targets Task" in planned(capsys, "--agent.kind iql")[1]
    assert "and a cloning term" in planned(capsys, "--agent.kind iql --agent.cloning 0.6")[1]
    config = fastfocus.load_config(agent={"kind": "iql", "cloning": 0.6})
    assert fastfocus.load_config(config) == config


@pytest.mark.slow
@pytest.mark.parametrize(
    ("line", "reward"),
    [
        ("--env Hopper-v5 --offline.steps 0 --mixing none", "r"),
        (f"--config paper --dataset {HOPPER}", "r"),
        (f"--config road --dataset {HOPPER} --task.reward-scale 2", "2r"),
        (f"--dataset {HOPPER} --task.reward-scale 10 --task.reward-bias -5", "10r - 5"),
        (
            f"--config road-locomotion --dataset {HOPPER}",
            "1000r / the spread of the data's returns",
        ),
        ("--config paper --dataset minari:sample/antmaze-umaze-v0", "10r - 5"),
    ],
)
def test_outside_the_mazes_the_reward_is_the_tasks_own(capsys, line, reward):
    assert f", reward {reward} Data" in planned(capsys, line)[1]


@pytest.mark.slow
def test_rlpd_normalises_only_its_critic_and_starts_from_xavier():
    networks = make_learner(fastfocus.load_config("rlpd", agent={"heads": 1}), 29, 8).networks
    actor, critic = (
        init(jax.random.key(0)) for init in (networks.init_actor, networks.init_critic)
    )
    assert "LayerNorm_0" not in actor["trunk"] and "LayerNorm_0" in critic["trunk"]
    for kernel in (actor["trunk"]["Dense_1"]["kernel"], critic["trunk"]["Dense_2"]["kernel"]):
        assert np.abs(kernel).max() == pytest.approx(np.sqrt(6 / 512), rel=1e-3)


@pytest.mark.slow
def test_wsrl_takes_one_next_action_online_in_locomotion(monkeypatch):
    config = fastfocus.load_config("wsrl-locomotion")
    monkeypatch.setattr(Sac, "online_step", lambda *arguments: arguments[3])
    batch, pool = Batch.unpack(np.zeros((4, 6, 29)), 11), np.ones((4, 10), bool)
    draws = make_learner(config, 11, 3).finetune(
        jax.random.key(0), None, batch, UpdateContext(True, 0, pool)
    )
    assert (draws.target_noise.shape, config.agent.target_samples) == ((4, 1, 6, 3), 10)


def test_the_lengths_of_the_presets_sources():
    steps = {"wsrl-locomotion": 500_000, "rlpd-locomotion": 250_000, "rlpd": 300_000}
    assert {name: fastfocus.load_config(name).online.steps for name in steps} == steps
    assert [fastfocus.load_config(x).online.warmup for x in ("calql", "road")] == [1000, 1000]


def test_sixteen_bits_without_layer_norm_get_a_warning(capsys):
    status, shown = planned(capsys, "--config road --agent.precision bfloat16")
    assert status == 0 and "Warning: agent.precision would change nothing" in shown
    assert "Warning" not in planned(capsys, "--config road --agent.precision float32")[1]


def test_a_presets_known_departures_are_printed(capsys):
    assert "ten critic heads with LayerNorm" in planned(capsys, "--config calql")[1]
