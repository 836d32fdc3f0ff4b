"""Losses, gradients, an online step and the audit against numbers that WSRL itself computed."""

import dataclasses

import flax.traverse_util
import jax
import numpy as np
import pytest

import fastfocus
from fastfocus import blocks
from fastfocus.agents.model import Knobs, Model
from fastfocus.agents.penalty import PenaltyDraws
from fastfocus.agents.registry import make_learner
from fastfocus.agents.sac import ActorDraws, CriticDraws
from fastfocus.config.variants import Pool
from fastfocus.focus import pools
from fastfocus.focus.footprints import Audit, calibration_rows, group_sums
from fastfocus.runs import wsrl
from fastfocus.transitions import Batch
from tests.support import DATA, SAMPLE, WSRL

pytestmark = pytest.mark.slow

CHECKPOINT = wsrl.read(WSRL / "checkpoint")
CONFIG = fastfocus.load_config("paper", **CHECKPOINT.shape)
SAC, STATE = make_learner(CONFIG, 29, 8), CHECKPOINT.state
MODEL = Model(SAC, STATE, Knobs.of(CONFIG))


@pytest.fixture(params=["whole", "in blocks"])
def exactly(request, monkeypatch):
    """Both ways of cutting the work must agree with WSRL."""
    monkeypatch.setattr(blocks, "BLOCK_FLOATS", 2**30 if request.param == "whole" else 1024)
    with jax.default_matmul_precision("highest"):
        yield lambda function: jax.jit(lambda *args: function(*args))


def recorded(name):
    tree = flax.traverse_util.unflatten_dict(dict(np.load(DATA / "wsrl" / f"{name}.npz")), sep="/")
    ones = np.ones_like(tree["batch"]["masks"])
    return tree, Batch(returns=tree["batch"].pop("mc_returns", ones), offline=ones, **tree["batch"])


def assert_gradients(ours, theirs):
    def close(a, b):
        np.testing.assert_allclose(a, b, rtol=0, atol=2e-5 * np.abs(b).max())

    jax.tree.map(close, ours, wsrl.convert(theirs))


def test_forward_passes(exactly):
    theirs, batch = recorded("offline_update")
    q = exactly(lambda model: model.q(batch.observations, batch.actions))(MODEL)
    mode = MODEL.act(batch.observations)
    np.testing.assert_allclose(q, theirs["q"], rtol=0, atol=1e-4)
    np.testing.assert_allclose(mode, theirs["mode"], rtol=0, atol=1e-4)


def test_critic_loss_and_gradient(exactly):
    tree, batch = recorded("offline_update")
    theirs, drawn = tree["critic"], tree["critic"]["draws"]
    uniform = drawn["uniform_actions"].swapaxes(0, 1)
    penalty = PenaltyDraws(
        drawn["penalty_heads"], uniform, drawn["current_noise"], drawn["next_noise"]
    )
    draws = CriticDraws(drawn["target_heads"], drawn["target_noise"], penalty)
    gradients, metrics = exactly(SAC.critic_gradients)(STATE, batch, draws)
    loss = metrics["td_loss"] + metrics["multiplier"] * (metrics["gap"] - 0.8)
    ours = [loss, metrics["td_loss"], metrics["gap"], metrics["multiplier"]]
    np.testing.assert_allclose(
        ours, [theirs[key] for key in ("loss", "td_loss", "gap", "multiplier")], rtol=0, atol=1e-4
    )
    assert_gradients(gradients["critic"], theirs["grad"])
    slope = jax.nn.sigmoid(STATE.params["multiplier"])
    np.testing.assert_allclose(gradients["multiplier"], -slope * (theirs["gap"] - 0.8), atol=1e-4)


def test_actor_and_temperature(exactly):
    theirs, batch = recorded("offline_update")
    draws = ActorDraws(
        theirs["actor"]["draws"]["noise"][0], theirs["temperature"]["draws"]["noise"]
    )
    gradients, metrics = exactly(SAC.actor_gradients)(STATE, batch, draws)
    assert metrics["actor_loss"] == pytest.approx(theirs["actor"]["loss"], abs=1e-4)
    assert metrics["temperature"] * (metrics["entropy"] + 8) == pytest.approx(
        theirs["temperature"]["loss"], abs=1e-4
    )
    for part in ("actor", "temperature"):
        assert_gradients(gradients[part], theirs[part]["grad"])


def test_online_step(exactly):
    theirs, batch = recorded("online_step")
    drawn, slices = theirs["draws"], jax.tree.map(lambda x: x.reshape(4, 32, *x.shape[1:]), batch)
    critic = CriticDraws(drawn["target_heads"], drawn["target_noise"])
    actor = ActorDraws(drawn["actor_noise"][0], drawn["temperature_noise"])
    learner, _ = exactly(SAC.online_step)(STATE, slices, critic, actor)
    pairs = [(learner.target, theirs["target_critic"])]
    pairs += [
        (learner.params[part], theirs["params"][f"modules_{part}"])
        for part in ("actor", "critic", "temperature")
    ]
    for ours, expected in pairs:
        jax.tree.map(
            lambda a, b: np.testing.assert_allclose(a, b, rtol=0, atol=2e-6),
            ours,
            wsrl.convert(expected),
        )


def test_audit_and_pools(exactly):
    theirs, batch = recorded("audit")
    rows = calibration_rows(512, 512)
    sums = exactly(lambda *args: group_sums("equations", *args))(MODEL, batch.pack(), rows)
    audit = Audit.of(np.asarray(sums), rows)
    for name in ("gap", "inconsistency", "footprint"):
        np.testing.assert_allclose(getattr(audit, name), theirs[name], rtol=1e-5)
    np.testing.assert_allclose(audit.exposure, theirs["exposure"], rtol=0, atol=1e-3)
    assert audit.cv == pytest.approx(theirs["cv"], abs=1e-5)
    np.testing.assert_allclose(
        dataclasses.replace(audit, exposure=theirs["exposure"]).score, theirs["score"], rtol=1e-5
    )
    for rule in ("low", "high"):
        assert (
            sorted(getattr(pools, rule)(audit, pools.PoolRequest(5, 0.15, None)))
            == theirs[rule].tolist()
        )


def test_the_audit_command_agrees_with_the_authors_program_by_default():
    theirs = np.load(DATA / "wsrl" / "authors_audit.npz")
    given = {"dataset": SAMPLE, "env": "antmaze-umaze", "samples": "all", "quiet": True}
    ours = fastfocus.audit_checkpoints(WSRL, **given).heads
    assert set(ours["definition"]) == {"authors"}
    for name in ("gap", "inconsistency", "footprint"):
        np.testing.assert_allclose(ours[name], theirs[name], rtol=1e-4)
    np.testing.assert_allclose(ours["exposure"], theirs["exposure"], rtol=0, atol=1e-3)
    audit = Audit(ours["gap"], ours["inconsistency"], ours["exposure"])
    for rule in ("low", "high", "low_footprint"):
        mask = pools.pool_mask(Pool(rule), audit, CONFIG, (0,))
        assert np.flatnonzero(mask).tolist() == theirs[rule].tolist()
    other = fastfocus.audit_checkpoints(WSRL, focus={"definition": "equations"}, **given).heads
    assert other["footprint"].mean() == pytest.approx(5.63, abs=0.005)


def test_heads_outside_the_pool_cannot_reach_the_target():
    _, batch = recorded("offline_update")
    pool = np.isin(np.arange(10), [1, 4, 5, 8])

    def targets(spoiled):
        trunk = jax.tree.map(
            lambda x: np.where(spoiled.reshape(-1, *[1] * (x.ndim - 1)), -3 * x, x),
            STATE.target["trunk"],
        )
        return for_keys(
            STATE.replace(target=STATE.target | {"trunk": trunk}),
            jax.random.split(jax.random.key(0), 30),
        )

    for_keys = jax.jit(
        jax.vmap(
            lambda model, key: SAC.targets(model, batch, SAC.draw(key, 32, pool, False)), (None, 0)
        )
    )
    clean = targets(np.zeros(10, bool))
    np.testing.assert_array_equal(targets(~pool), clean)
    assert not np.array_equal(targets(np.arange(10) == 4), clean)
