"""A user's own learner, through the commands and functions that users call."""

import shutil
import subprocess
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import fastfocus
from fastfocus import train
from fastfocus.agents import fql
from fastfocus.config import learners
from tests.examples import save
from tests.support import SAMPLE, TINY, assert_same_run, command_line, run_with_stops, tiny


class Cloning(fastfocus.Learner):
    """A linear policy with no critic, no target and no optimiser."""

    class Settings(fastfocus.LearnerSettings):
        rate: float = fastfocus.setting(0.01, traced=True, lowest=0)
        widths: tuple[int, ...] = (1,)

        def check(self):
            if self.rate > 0.5:
                raise fastfocus.InputError("That rate diverges.")

    def init(self, key):
        return fastfocus.LearnerState(jnp.zeros((self.observation_size, self.action_size)))

    def update(self, key, state, batch, context):
        loss, gradient = jax.value_and_grad(
            lambda params: jnp.square(batch.observations @ params - batch.actions).mean()
        )(state.params)
        return fastfocus.LearnerState(state.params - self.settings.rate * gradient), {
            "actor_loss": loss
        }

    def act(self, key, state, observations, explore):
        return observations @ state.params

    def q(self, state, observations, actions):
        return actions.sum(-1)[None]


@pytest.fixture(autouse=True)
def own_registry(td3bc, monkeypatch):
    """What a test registers is gone afterwards."""
    for kind in learners.BUILT_IN_LEARNERS:
        learners.learner_class(kind)
    monkeypatch.setattr(learners, "REGISTERED", dict(learners.REGISTERED))


@pytest.mark.slow
def test_it_sweeps_its_own_setting_and_resumes_bit_for_bit(tmp_path):
    changes = {"agent": {"kind": "td3bc"}, "sweep": "agent.alpha=0,9", "pools": "low:2"}
    whole = tiny(tmp_path / "whole", **changes)
    stopped, points = run_with_stops(tmp_path / "stopped", 5, **changes)
    assert {wave for wave, _ in points} == {"wave-0", "wave-1"}
    assert_same_run(stopped, whole)
    last = whole.training["step"] == 60
    assert len(set(whole.training["cloning_loss"][last])) == 4
    assert np.isfinite(whole.audit["footprint"]).all() and len(whole.audit["head"]) == 16


@pytest.mark.slow
def test_a_process_that_has_not_imported_it_reports_and_says_what_to_import():
    tiny("run", agent={"kind": "td3bc", "alpha": 1}, sweep="agent.rate=0.1,0.2")
    Path("mine").mkdir()
    path = save("own-learner.md", Path("mine"))

    def call(*line):
        return subprocess.run(command_line(*line), capture_output=True, text=True)

    assert call("report", "run").returncode == 0
    assert "agent.rate=0.2" in Path("run/report/summary.csv").read_text()
    refused = call("evaluate", "run")
    assert (refused.returncode, refused.stderr.count("\n")) == (2, 1)
    assert "--import td3bc" in refused.stderr
    # Its code hash is the same in another process, and from another place.
    line = ["--config", TINY, "--dataset", SAMPLE, "--out", "run", "--import", path]
    line += ["--agent.kind=td3bc", "--agent.alpha", 1, "--sweep", "agent.rate=0.1,0.2"]
    assert "nothing is redone" in call("train", *line).stdout


@pytest.mark.slow
def test_one_with_no_ensemble_is_told_so_and_gets_the_rest(capsys):
    fastfocus.register_agent("cloning", Cloning)
    run = tiny("run", agent={"kind": "cloning"}, quiet=False)
    assert "no critic ensemble" in capsys.readouterr().out
    losses = run.training["actor_loss"][run.training["seed"] == 0]
    assert losses[-1] < losses[0] and not len(run.audit["head"])
    fork = fastfocus.finetune_run(run, mixing=["balanced", "proportional"], quiet=True)
    shares = fork.mixing["ratio"][fork.mixing["mixing"] == "proportional"]
    assert shares[-1] == pytest.approx(6990 / (6990 + 59), abs=1e-6)
    (section,) = fastfocus.write_report(run).sections
    assert any("no critic ensemble" in notice for notice in section.notices)
    for action in (
        lambda: fastfocus.audit_checkpoints(run),
        lambda: fastfocus.finetune_run(run, pools="low"),
    ):
        with pytest.raises(fastfocus.InputError, match="no critic ensemble"):
            action()
    with pytest.raises(fastfocus.InputError, match=r"agent\.kind cannot change in a fork"):
        fastfocus.finetune_run(run, agent={"kind": "fql"})

    class Edited(Cloning):
        class Settings(fastfocus.LearnerSettings):
            rate: float = fastfocus.setting(0.01, traced=True)

    fastfocus.register_agent("cloning", Edited)
    assert fastfocus.Run("run").config.agent.widths == (1,)
    with pytest.raises(fastfocus.InputError, match="Nothing was changed"):
        tiny("run", agent={"kind": "cloning"})


def test_a_copy_of_one_of_ours_is_a_learner_of_your_own():
    shutil.copy(fql.__file__, "copied.py")
    line = ["--import", "copied.py", "--agent.kind", "copy", "--config", str(TINY), "--dry-run"]
    with pytest.raises(fastfocus.InputError, match="a built-in learner has that name"):
        exec(Path("copied.py").read_text(), {"__name__": "copied"})
    Path("copied.py").write_text(Path("copied.py").read_text().replace('("fql"', '("copy"'))
    assert train.main(line) == 0


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--agent.kind td3bcc", "Did you mean 'td3bc'? For a learner of your own, give --import"),
        ("--agent.kind cloning --agent.rate -1", "agent.rate must be at least 0"),
        ("--agent.kind cloning --agent.rate fast", "Setting agent.rate"),
        ("--agent.kind cloning --agent.rate", "--agent.rate needs a value"),
        ("--agent.kind cloning --agent.rat 1", "Did you mean '--agent.rate'"),
        ("--agent.kind cloning --offline.sweep agent.rate=0.1,0.9", "That rate diverges"),
        ("--agent.kind cloning --sweep agent.widths=1,2", "cannot be swept"),
        ("--agent.kind cloning --sweep agent.polyak=0.1,0.2", "has no such setting"),
        ("--agent.kind cloning --online.actor-rate-factor 2", "would change nothing"),
        ("--agent.kind cloning --focus.pool-size 2", "would change nothing"),
        ("--agent.widths 3 4", "acts only when agent.kind is cloning"),
        ("--import nowhere", "there is no module 'nowhere'"),
        ("--import nowhere.py", "there is no file"),
        ("--import", "needs a value"),
    ],
)
def test_a_mistake_on_the_command_line(capsys, line, message):
    fastfocus.register_agent("cloning", Cloning)
    assert train.main([*line.split(), "--dry-run"]) == 2
    assert message in capsys.readouterr().err


def test_its_settings_in_a_file():
    fastfocus.register_agent("cloning", Cloning)
    Path("mine.toml").write_text("[agent]\nkind = 'cloning'\nwidths = [3, 4]\n")
    agent = fastfocus.load_config("mine.toml", agent={"rate": "1e-3"}).agent
    assert (agent.widths, agent.rate, agent.n_step) == ((3, 4), 1e-3, 10)


def variant(base=Cloning, **members):
    return type("Variant", (base,), members)


def settings(**defaults):
    types = {name: list if isinstance(x, tuple) else bool for name, x in defaults.items()}
    return type("Settings", (fastfocus.LearnerSettings,), {"__annotations__": types, **defaults})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("learner", "message"),
    [
        (object, "subclass of fastfocus.Learner"),
        (variant(fastfocus.Learner), "lacks the method `act`"),
        (variant(Settings=dict), "must derive from"),
        (variant(Settings=fastfocus.EnsembleSettings), "target_q"),
        (variant(Settings=settings(odd=(1,))), "needs a default of its type"),
        (variant(Settings=settings(odd=fastfocus.setting(True, traced=True))), "float or int"),
        (variant(extra_metrics=("seed",)), "extra_metrics"),
        (variant(init=lambda *_: {}), "must return a fastfocus.LearnerState"),
        (variant(init=lambda _, key: fastfocus.LearnerState(key)), "random key"),
        (variant(q=lambda self, state, s, a: a.sum(-1)), "`q` gave the shape"),
        (variant(act=lambda *_: jnp.zeros(8)), "`act` gave the shape"),
        (variant(update=lambda _, key, state, *rest: (state, {"odd": 0})), "extra_metrics"),
        (variant(update=lambda _, key, state, *rest: (state, {"q": jnp.ones(2)})), "no scalar"),
        (variant(start_finetuning=lambda _, key, x: x.replace(target=x.params)), "was missing"),
        (variant(extra_columns=lambda *_, **__: ("goals",)), "which no batch has"),
    ],
)
def test_a_faulty_learner_is_refused_before_anything_is_written(learner, message):
    with pytest.raises(fastfocus.InputError, match=message):
        fastfocus.register_agent("faulty", learner)
        tiny("run", agent={"kind": "faulty"})
    assert not Path("run").exists()


def test_a_pool_that_it_would_ignore_is_refused(td3bc):
    fastfocus.register_agent(
        "deaf", variant(td3bc.TD3BC, target_heads=lambda _, key, q, context: q)
    )
    with pytest.raises(fastfocus.InputError, match=r"never reads `context\.pool`"):
        tiny("run", agent={"kind": "deaf"}, pools="low:2")
