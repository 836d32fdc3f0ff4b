"""Every learner on a problem whose values are known.

State 0 leads to state 1 with no reward. There the task ends, with reward 1 - (a - 0.5)^2. The
data's actions are uniform. So Q(1, a) is that reward, the best action is 0.5, and Q(0, a) is the
discount.
"""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import fastfocus
from fastfocus.agents.learner import Knobs
from fastfocus.agents.networks import Scaling
from fastfocus.agents.registry import make_algorithm
from fastfocus.transitions import Batch

DISCOUNT = 0.5


def draw(key):
    state, action = jnp.arange(64.0) % 2, jax.random.uniform(key, (64, 1), minval=-1)
    reward = state * (1 - (action[:, 0] - 0.5) ** 2)
    # The uniform policy's mean reward in state 1 is 5/12.
    returns = jnp.where(state == 1, reward, DISCOUNT * 5 / 12)
    return Batch(
        state[:, None], action, jnp.ones((64, 1)), reward, 1 - state, returns, jnp.ones(64)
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
    config = fastfocus.load_config(
        "paper",
        agent=small | rates | agent,
        online={"penalty": online and agent["kind"] == "calql"},
    )
    algorithm, knobs = make_algorithm(config, 1, 1), Knobs.of(config)

    def update(learner, key):
        if online:
            batch = jax.tree.map(lambda x: x[None], draw(key))
            return algorithm.finetune(key, learner, batch, jnp.ones((1, 2), bool), knobs)
        return algorithm.pretrain(key, learner, draw(key), knobs)

    @jax.jit
    def train():
        learner = algorithm.init(jax.random.key(0), Scaling(jnp.zeros(1), jnp.ones(1)))
        model = jax.lax.scan(update, learner, jax.random.split(jax.random.key(1), 2500))[0].model
        q = model.q(
            algorithm.networks, jnp.array([[0.0], [1], [1]]), jnp.array([[0.0], [0.5], [-0.5]])
        )
        return q.mean(0), model.policy(algorithm.networks, jnp.ones(1)).mode[0]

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
    ],
)
def test_reaches_the_known_values(online, agent):
    q, action = learned(online, **agent)
    np.testing.assert_allclose(q, [DISCOUNT, 1, 0], atol=0.07)
    assert action == pytest.approx(0.5, abs=0.12)


def test_iql_at_the_median_expectile_values_the_datas_own_policy():
    q, _ = learned(True, kind="iql", expectile=0.5)
    assert q[0] == pytest.approx(DISCOUNT * 5 / 12, abs=0.04)
