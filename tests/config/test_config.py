import dataclasses
import subprocess
import sys

import pytest

import fastfocus
from fastfocus import audit, data, evaluate, finetune, report, train
from fastfocus.agents.model import Knobs
from fastfocus.config.checking import check, kept_steps
from fastfocus.config.loading import fields, settings_where
from fastfocus.config.options import Options
from fastfocus.config.presets import choices_of, presets


@pytest.mark.parametrize("name", presets())
def test_presets_are_valid(name):
    assert check(fastfocus.load_config(name)).preset == name


def test_paper_is_focuss_protocol():
    config = fastfocus.load_config("paper")
    assert kept_steps(config) == list(range(550_000, 900_001, 50_000))
    assert (config.mixing, config.agent.cloning, config.pool_size) == (("none",), 0, 5)
    assert dataclasses.astuple(config.online)[:2] == (200_000, 1250)


def test_small_is_calql_with_no_cloning():
    agent = fastfocus.load_config("small").agent
    assert (agent.kind, agent.heads, agent.subset, agent.cloning) == ("calql", 10, 2, 0)


def test_quick_pulls_at_least_30_times():
    config = fastfocus.load_config()
    assert (config.online.steps - config.online.warmup) // config.road.period >= 30


def test_quick_is_calql_with_ten_heads_and_road_and_clones_every_row():
    config = fastfocus.load_config()
    agent = config.agent
    assert (agent.kind, agent.heads, agent.cloning_rows) == ("calql", 10, "all")
    assert (config.mixing, config.focus.definition) == (("road",), "authors")
    assert agent.penalty_weight != 0


def test_every_traced_setting_is_a_knob_of_its_own():
    config = fastfocus.load_config("paper")
    traced, knobs = settings_where(config, lambda each: each.traced), Knobs.of(config)
    assert len(knobs.values) == len(traced) > 10
    assert (knobs.window, knobs.polyak) == (1000, pytest.approx(0.005))
    assert not hasattr(knobs, "heads")


def test_a_file_saved_on_windows(tmp_path):
    text = "preset = 'paper'\r\ndataset = 'C:\\données\\a.hdf5'\r\n"
    text += "[online]\r\nsteps = 1e6\r\nbatch-size = 1_000\r\n"
    (tmp_path / "a.toml").write_bytes(text.encode("utf-8-sig"))
    expected = fastfocus.load_config(
        "paper", dataset="C:\\données\\a.hdf5", online={"steps": 10**6, "batch_size": 1000}
    )
    assert fastfocus.load_config("a.toml") == expected


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("seeds = 2".encode("utf-16"), "not UTF-8"),
        (b'dataset = "C:\\data"', "single quotes"),
        (b'dataset = "C:\\temp\\new.h5"', "single quotes"),
        ("seeds =\u00a02\n".encode(), r"line 1.*=.xa02"),
        (b"# Nothing.", "is empty"),
        (b"[onlin]\nsteps = 1", "Did you mean 'online.steps'"),
        (b"seeds = true", "not a whole number"),
        (b"online.steps = 2.5", "not a whole number"),
        (b"agent.polyak = nan", "finite"),
        (b"agent.polyak = '0,5'", "agent.polyak"),
    ],
)
def test_bad_files(tmp_path, content, cause):
    (tmp_path / "a.toml").write_bytes(content)
    with pytest.raises(fastfocus.InputError, match=cause):
        fastfocus.load_config("a.toml")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("--sedes 3", "Did you mean '--seeds'"),
        ("--online.stpes 3", "Did you mean '--online.steps'"),
        ("--config papr", "Did you mean 'paper'"),
        ("--config missing.toml", "Cannot read"),
        ("--seeds 0", "seeds must be at least 1"),
        ("--seeds 1e6", "limit"),
        ("--seeds 1e5 --checkpoints all --offline.checkpoint-every 1", "300,000,000 lanes"),
        (
            "--sweep "
            + " ".join(f"road.{x}=" + ",".join(map(str, range(101))) for x in ("kappa", "period")),
            "10,000 comb",
        ),
        ("--agent.heads 1001", "at most 1,000"),
        ("--agent.critic-hidden" + " 4" * 101, "the limit is 100"),
        ("--offline.steps 1e12", "at most"),
        ("--pools low:11", "larger than the ensemble"),
        ("--focus.pool-size 11", "larger than the ensemble"),
        ("--pools low:1 --agent.replacement false", "too few"),
        ("--pools hihg", "Did you mean 'high'"),
        ("--pools low+untl=5", "Did you mean 'until'"),
        ("--online.utd 3 --online.batch-size 128", "must divide"),
        ("--mixing fixed:30", "from 0 to 1"),
        ("--mixing fixed", "from 0 to 1"),
        ("--mixing road:1", "takes no number"),
        ("--sweep agent.heads=2,3", "cannot be swept"),
        ("--sweep agent.polyak=0.1,2", "at most 1"),
        ("--agent.n-step 1001", "at most 1,000"),
        ("--online.envs 0", "at least 1"),
        ("--online.steps-per-update 0", "at least 1"),
        ("--task.goal wsrl", "is fixed"),
        ("--resume nowhere", "not a run folder"),
        ("--resume nowhere --config small", "Leave out --config"),
        ("--agent.discount 1", "below 1"),
        ("--agent.kind iql --online.penalty true", "has none"),
        ("--max-time soon", "not a time"),
        ("--processes 2", "--coordinator"),
        ("--checkpoints 7", "no checkpoint at step 7"),
        ("--env antmaze-umase", "Did you mean 'antmaze-umaze'"),
        ("--env Hopper-v5", "needs a --dataset"),
        ("--dataset nowhere.hdf5", "no dataset at"),
        ("--dataset d4rl", "set D4RL_DATASET_DIR"),
        ("--data.rows 1e9", "needs about"),
        ("--online.steps 2e9", "needs about"),
    ],
)
def test_a_mistake_gets_one_message_and_leaves_nothing(tmp_path, capsys, line, cause):
    assert train.main(line.split()) == 2
    message = capsys.readouterr().err
    assert cause in message and message.count("\n") == 1
    assert not list(tmp_path.iterdir())


def test_step_counts_as_people_write_them(monkeypatch):
    seen = {}
    monkeypatch.setattr(fastfocus, "train_run", lambda config, **given: seen.update(given))
    train.main(["--offline.steps", "1e6", "--online.steps=1_000_000", "--task.reward_bias", "-1"])
    assert (seen["offline.steps"], seen["online.steps"], seen["task.reward_bias"]) == (
        10**6,
        10**6,
        -1,
    )
    assert "online.warmup" not in seen


@pytest.mark.parametrize(
    ("text", "seconds"), [("90", 90), (1.5, 1.5), ("2m", 120), ("1-01:00:30", 90_030)]
)
def test_time_limits(text, seconds):
    assert Options(max_time=text).seconds() == seconds


@pytest.mark.parametrize(
    "line",
    [
        (train,),
        (finetune,),
        (audit,),
        (evaluate,),
        (report,),
        (data, "generate"),
        (data, "inspect"),
        (data, "train-walker"),
    ],
)
def test_help(capsys, line):
    with pytest.raises(SystemExit) as ended:
        line[0].main([*line[1:], "--help"])
    shown = capsys.readouterr().out
    assert ended.value.code == 0 and "usage" in shown
    if line[0] is train:
        hidden = {
            name
            for name in fields(fastfocus.load_config())
            if f"--{name.replace('_', '-')}" not in shown
        }
        assert hidden == {"preset", "default_env", "default_generated_env"}


def test_refusing_a_setting_does_not_import_jax():
    script = "import sys, fastfocus.train as t; assert t.main(['--seeds', '0']) == 2"
    script += "; assert 'jax' not in sys.modules"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True).returncode == 0


@pytest.mark.parametrize("name", presets())
def test_a_preset_states_only_settings_that_its_learner_has(name):
    assert choices_of(name, {}).stated.keys() <= fields(fastfocus.load_config(name)).keys()
