"""A user's own task, in JAX, Brax or Gymnasium."""

import subprocess
from pathlib import Path

import brax.envs
import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import fastfocus
from fastfocus.lanes import layout
from tests.support import SAMPLE, TINY, command_line, replay_of, sample_columns, tiny

SCRATCH = {"agent.kind": "sac", "offline.steps": 0, "mixing": "none", "data.rows": 200}


def from_scratch(env, **changes):
    return fastfocus.train_run(TINY, env=env, quiet=True, **SCRATCH | changes)


class Counter:
    """It observes a random start and its number of steps. A random key and nothing are hidden."""

    action_size, episode_steps = 1, 4

    def __init__(self, pay=1.0):
        self.pay = pay

    def reset(self, key):
        seen = {"steps": 0, "start": jax.random.uniform(key, (1,))}
        return fastfocus.EnvState.first(seen, (key, jnp.zeros(0)))

    def step(self, state, action):
        key, nothing = state.hidden
        seen = state.observation | {"steps": state.observation["steps"] + 1}
        return state.replace(
            observation=seen, reward=self.pay, hidden=(jax.random.fold_in(key, 1), nothing)
        )


@pytest.fixture
def programs(monkeypatch):
    """The text of each program that runs, by name."""
    found, compile_ = {}, layout._over_lanes

    def watched(mesh, loop, method, *rest):
        program = compile_(mesh, loop, method, *rest)

        def call(*arguments):
            if (name := f"{type(loop).__name__}.{method.__name__}") not in found:
                found[name] = str(program.trace(*arguments).jaxpr)
            return program(*arguments)

        return call

    monkeypatch.setattr(layout, "_over_lanes", watched)
    return found


def assert_inside_the_loop(programs):
    assert {"OnlineLoop.chunk", "EvaluationLoop.chunk"} <= programs.keys()
    assert not any("callback" in text for text in programs.values())


@pytest.mark.slow
def test_one_in_jax_has_fresh_starts_and_true_last_observations(programs):
    run = from_scratch(Counter(), task={"episode_steps": "none"})
    replay = replay_of(run)
    assert replay.next_observations[0, :, 1].tolist() == [1, 2, 3, 4] * 15
    assert len(np.unique(replay.observations[..., 0])) == 30 and replay.masks.all()
    assert set(run.evaluations["return"]) == {4} and np.isnan(run.evaluations["success"]).all()
    assert_inside_the_loop(programs)


@pytest.mark.slow
def test_one_in_brax_steps_as_brax_does_without_its_auto_reset(programs):
    name = {"env_name": "inverted_pendulum", "backend": "mjx"}
    wrapped = brax.envs.create(**name, episode_length=6, batch_size=3)
    replay = replay_of(from_scratch(wrapped, task={"episode_steps": "none"}))
    assert_inside_the_loop(programs)
    following, starts = replay.next_observations[0], replay.observations[0]
    resets = np.flatnonzero((following[:-1] != starts[1:]).any(1))
    assert np.diff([-1, *resets]).max() == 6 and len(np.unique(starts[resets + 1, 0])) == len(
        resets
    )
    assert (replay.masks[0] == (np.abs(following[:, 1]) <= 0.2)).all()
    own = brax.envs.get_environment(**name)
    state = jax.jit(own.reset)(jax.random.key(0))
    state = state.replace(pipeline_state=jax.jit(own.pipeline_init)(starts[0, :2], starts[0, 2:]))
    np.testing.assert_allclose(
        jax.jit(own.step)(state, replay.actions[0, 0]).obs, following[0], atol=1e-4
    )


def test_a_brax_backend_that_cannot_run_is_named():
    with pytest.raises(fastfocus.InputError, match=r'backend="mjx"'):
        from_scratch(brax.envs.get_environment("inverted_pendulum", backend="spring"))


@pytest.mark.slow
def test_two_objects_of_one_class_are_never_taken_for_each_other():
    brief = {"online.steps": 0, "seeds": 1}
    one = from_scratch(env := Counter(1.0), **brief)
    env.pay = 2.0
    other, again = (from_scratch(each, **brief) for each in (env, Counter(1.0)))
    assert one.path == again.path != other.path
    assert [
        fastfocus.evaluate_run(x, episodes=1, quiet=True).returns.item() for x in (one, other)
    ] == [17, 34]
    assert len(fastfocus.write_report([one, other]).sections) == 2
    shown = subprocess.run(command_line("evaluate", one.path), capture_output=True, text=True)
    assert "'Counter' was given as an object" in shown.stderr
    assert subprocess.run(command_line("report", one.path), capture_output=True).returncode == 0


@pytest.mark.slow
def test_a_gymnasium_object_keeps_its_wrappers_and_units():
    env = gymnasium.wrappers.TransformReward(gymnasium.make("Pendulum-v1"), lambda _: 3)
    run = from_scratch(env, task={"episode_steps": 250}, online={"steps": 10})
    assert set(run.evaluations["return"]) == {750}
    actions = fastfocus.load_policy(run, 0).act(np.zeros((500, 3)), jax.random.key(0))
    assert 1 < np.abs(actions).max() <= 2


def test_a_gymnasium_object_whose_copy_would_differ_is_refused():
    env = gymnasium.make("InvertedPendulum-v5")
    env.unwrapped.model.opt.gravity[2] = -1
    with pytest.raises(fastfocus.InputError, match="behaves differently"):
        from_scratch(env)


@pytest.mark.parametrize("make", [fastfocus.make_env, fastfocus.BraxEnv])
def test_an_environment_of_ours_is_its_task(make, capsys):
    tiny("run", env=make("antmaze-umaze", "mjx", goal="wsrl"), dry_run=True, quiet=False)
    shown = capsys.readouterr().out
    assert "antmaze-umaze on MJX" in shown and "task.goal=wsrl" in shown


@pytest.mark.slow
def test_a_score_a_collector_and_a_data_check():
    fastfocus.register_task(
        "counter",
        Counter,
        score_range=(0, 34),
        collector=lambda key, observation: jnp.full(1, 0.5),
        check_data=lambda data: "it is too short." if len(data) < 200 else None,
    )
    given = {"env": "counter", "quiet": True, "online.steps": 0, "data.noise": 0}
    run = fastfocus.train_run(TINY, **given, data={"rows": 200})
    assert set(run.evaluations["score"]) == {50}
    assert set(fastfocus.load_dataset(run.path / "generated-data.hdf5").actions.ravel()) == {0.5}
    with pytest.raises(fastfocus.InputError, match="cannot be used: it is too short"):
        fastfocus.train_run(TINY, **given, data={"rows": 100})


def broken(**members):
    return type("Broken", (Counter,), members)()


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (Counter, "and not its class"),
        (3, "has no `reset`"),
        (broken(episode_steps=None), "no time limit"),
        (broken(reset=lambda *_: 0), "must return an EnvState"),
        (broken(step=lambda _, state, action: state.replace(hidden=0)), "same layout and shapes"),
        (broken(step=lambda _, state, action: state.replace(reward=jnp.ones(2))), "one number"),
    ],
)
def test_a_faulty_environment(env, message):
    with pytest.raises(fastfocus.InputError, match=message):
        from_scratch(env, task={"episode_steps": "none"})
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    ("name", "make", "message"),
    [
        ("antmaze-umaze", Counter, "built-in"),
        ("a/b", Counter, "letters"),
        ("a", Counter(), "class or"),
    ],
)
def test_a_faulty_registration(name, make, message):
    with pytest.raises(fastfocus.InputError, match=message):
        fastfocus.register_task(name, make)


@pytest.mark.slow
def test_arrays_are_the_same_data_as_their_file_and_stay_with_the_run(unbroken):
    run = tiny("run", dataset=sample_columns())
    assert run.manifest.data.sha256 == fastfocus.load_dataset(SAMPLE, "antmaze-umaze").fingerprint()
    assert run.table("training").read() == unbroken.table("training").read()
    moved = run.path.rename("moved")
    assert fastfocus.train_run(resume=moved, quiet=True).manifest.finished
    assert fastfocus.finetune_run(moved, dry_run=True, quiet=True).path.parent.name == "forks"
    with pytest.raises(fastfocus.InputError, match="The dataset is missing the key 'actions'"):
        tiny("other", dataset={"observations": np.zeros((3, 29))})
