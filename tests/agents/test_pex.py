"""PEX against numbers worked by hand, and IQL's dropout."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import fastfocus
from fastfocus.agents.registry import make_learner

KEY, ROWS = jax.random.key(0), 40_000
SEEN = jnp.zeros((ROWS, 1))
BATCH = fastfocus.Batch(SEEN, SEEN - 0.9, SEEN, *jnp.ones((4, ROWS)))


def learner(kind, **agent):
    widths = {"kind": kind, "actor_hidden": [4], "critic_hidden": [1]}
    return make_learner(fastfocus.load_config("pex", agent=widths | agent), 1, 1)


def context(online):
    return fastfocus.UpdateContext(online, 0, jnp.ones(2, bool))


def worked_state(pex):
    """The frozen actor plays 0, and the new one 0.5 with a deviation of e^-5. V is 0.1.

    The heads are Q = 0.2 (a + 1) - 0.2 and one more than that: the minimum is 0 and 0.1 at those.
    """
    state = pex.start_finetuning(KEY, pex.init(KEY))
    params = jax.tree.map(jnp.zeros_like, state.params) | {"expanded": jnp.array(True)}
    params["actor"]["output"]["bias"] = jnp.array([math.atanh(0.5)])
    params["actor"]["log_std"] = jnp.array([-5.0])
    params["value"]["output"]["bias"] = jnp.array([0.1])
    layer = {"kernel": jnp.array([[[0.0], [1]]] * 2), "bias": jnp.ones((2, 1))}
    output = {"kernel": jnp.full((2, 1, 1), 0.2), "bias": jnp.array([[-0.2], [0.8]])}
    params["critic"] = {"trunk": {"Dense_0": layer}, "output": output}
    return state.replace(params=params, target=params["critic"])


@pytest.mark.slow
def test_it_chooses_by_the_softmax_of_ten_times_the_lower_q():
    pex = learner("pex")
    actions = pex.act(KEY, worked_state(pex), SEEN, explore=True)
    new = actions[actions != 0]
    assert len(new) / ROWS == pytest.approx(1 / (1 + math.exp(-1)), abs=0.007)
    assert (new.mean(), new.std()) == pytest.approx((0.5, math.exp(-5)), abs=2e-4)
    assert pex.act(KEY, worked_state(pex), SEEN[:1], explore=False) == pytest.approx(0.5)


@pytest.mark.slow
def test_the_new_actor_imitates_the_two_actors_and_not_the_batch():
    """At the frozen action the weight is e^(10 (0 - 0.1)), and at the new one's about 1."""
    pex = learner("pex", critic_rate=0)
    state, metrics = pex.update(KEY, before := worked_state(pex), BATCH, context(True))
    new, constant = 1 / (1 + math.exp(-1)), math.log(2 * math.pi) / 2 - 5
    far = (0.5 * math.exp(5)) ** 2 / 2 + constant
    expected = (1 - new) * math.exp(-1) * far + new * (0.5 + constant)
    assert metrics["actor_loss"] == pytest.approx(expected, rel=0.025)
    # V's loss is IQL's, on the batch's action: 0.1 * (-0.18 - 0.1)^2.
    assert metrics["value_loss"] == pytest.approx(0.1 * 0.28**2, rel=1e-3)
    jax.tree.map(
        np.testing.assert_array_equal, *(x.params["frozen_actor"] for x in (state, before))
    )


def test_it_pretrains_as_iql_and_then_starts_afresh():
    pex, iql = learner("pex"), learner("iql")
    ours, theirs = (x.update(KEY, x.init(KEY), BATCH, context(False))[0] for x in (pex, iql))
    for part, values in theirs.params.items():
        jax.tree.map(np.testing.assert_array_equal, ours.params[part], values)
    np.testing.assert_array_equal(
        *(x.act(KEY, y, SEEN + 1, False) for x, y in [(pex, ours), (iql, theirs)])
    )
    online = pex.start_finetuning(jax.random.key(1), ours)
    jax.tree.map(np.testing.assert_array_equal, online.params["frozen_actor"], ours.params["actor"])
    assert (
        online.params["actor"]["output"]["kernel"] != ours.params["actor"]["output"]["kernel"]
    ).all()
    assert not any(leaf.any() for leaf in jax.tree.leaves(online.moments))


def test_dropout_reaches_only_the_actors_loss():
    plain, dropping = learner("iql"), learner("iql", dropout=0.5)
    state, batch = plain.init(KEY), BATCH.replace(observations=jax.random.normal(KEY, SEEN.shape))
    one, other = (x.update(KEY, state, batch, context(False))[1] for x in (plain, dropping))
    assert [name for name in one if one[name] != other[name]] == ["actor_loss"]
    np.testing.assert_array_equal(*(x.act(KEY, state, SEEN + 1, True) for x in (plain, dropping)))
