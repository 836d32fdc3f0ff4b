"""Every learner on a problem whose values are known.

State 0 leads to state 1 with no reward. There the task ends, with reward 1 - (a - 0.5)^2. The
data's actions are uniform. So Q(1, a) is that reward, the best action is 0.5, and Q(0, a) is the
discount.
"""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from fastfocus.agents.interface import UpdateContext
from fastfocus.agents.model import Knobs, Model
from fastfocus.agents.registry import make_learner
from fastfocus.config.presets import choices_of
from fastfocus.transitions import Batch, Scaling

pytestmark = pytest.mark.slow

DISCOUNT = 0.5


def draw(key):
    state, action = jnp.arange(64.0) % 2, jax.random.uniform(key, (64, 1), minval=-1)
    reward = state * (1 - (action[:, 0] - 0.5) ** 2)
    # The uniform policy's mean reward in state 1 is 5/12.
    returns = jnp.where(state == 1, reward, DISCOUNT * 5 / 12)
    return Batch(
        state[:, None], action, jnp.ones((64, 1)), reward, 1 - state, returns, jnp.ones(64), action
    )


def learned(online, **agent):
    small = {
        "heads": 2,
        "critic_hidden": [32, 32],
        "actor_hidden": [16],
        "target_samples": 2,
        "penalty_samples": 2,
    }
    rates = {
        "actor_rate": 3e-3,
        "critic_rate": 2e-3,
        "polyak": 0.05,
        "temperature": 0.01,
        "discount": DISCOUNT,
    }
    preset = choices_of(
        "paper", {"agent": agent, "online.penalty": online and agent["kind"] == "calql"}
    )
    config = preset.inheriting({f"agent.{key}": x for key, x in (small | rates).items()}).config()
    scaling, keys = Scaling(jnp.zeros(1), jnp.ones(1)), jax.random.split(jax.random.key(1), 2500)

    def update(model, key):
        batch, pool = jax.tree.map(
            lambda x: x[None] if online else x, (draw(key), jnp.ones(2, bool))
        )
        return model.replace(
            state=model.update(key, batch, UpdateContext(online, 0, pool))[0]
        ), None

    @jax.jit
    def train():
        model = Model.init(make_learner(config, 1, 1), jax.random.key(0), Knobs.of(config), scaling)
        if online:
            model = model.replace(state=model.start_finetuning(jax.random.key(2)))
        model = jax.lax.scan(update, model, keys)[0]
        q = model.q(jnp.array([[0.0], [1], [1]]), jnp.array([[0.0], [0.5], [-0.5]]))
        return q.mean(0), model.act(jnp.ones(1))[0]

    return train()


@pytest.mark.parametrize(
    ("online", "agent"),
    [
        (True, {"kind": "sac", "precision": "bfloat16"}),
        (False, {"kind": "calql", "penalty_weight": 0.01, "precision": "float16"}),
        (True, {"kind": "sac"}),
        (False, {"kind": "cql", "penalty_weight": 0.01}),
        (True, {"kind": "calql", "penalty_weight": 0.01}),
        (False, {"kind": "iql", "expectile": 0.999}),
        (False, {"kind": "iql", "expectile": 0.999, "dropout": 0.1}),
        (True, {"kind": "pex", "expectile": 0.999}),
        (False, {"kind": "rebrac", "target_noise": 0.05}),
        (True, {"kind": "fql", "alpha": 0.01, "flow_steps": 2}),
    ],
)
def test_reaches_the_known_values(online, agent):
    q, action = learned(online, **agent)
    np.testing.assert_allclose(q, [DISCOUNT, 1, 0], atol=0.07)
    assert action == pytest.approx(0.5, abs=0.12)


def test_iql_at_the_median_expectile_values_the_datas_own_policy():
    q, _ = learned(True, kind="iql", expectile=0.5)
    assert q[0] == pytest.approx(DISCOUNT * 5 / 12, abs=0.04)
