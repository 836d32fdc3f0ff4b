"""A trained policy in the user's own code."""

import jax
import numpy as np
import pytest

import fastfocus
from tests.agents.test_wsrl_parity import recorded
from tests.support import WSRL

pytestmark = pytest.mark.slow


def test_it_acts_and_scores_as_wsrl_does_inside_the_users_own_jit():
    theirs, batch = recorded("offline_update")
    policy = fastfocus.load_policy(WSRL, env="antmaze-umaze")
    seen, actions = batch.observations, batch.actions
    np.testing.assert_allclose(jax.jit(jax.vmap(policy.act))(seen), theirs["mode"], atol=1e-4)
    q = jax.jit(lambda policy: policy.q(seen, actions))(policy)
    np.testing.assert_allclose(q, theirs["q"], atol=1e-4)
    assert policy.act(seen.reshape(2, -1, 29).tolist()).shape == (2, len(seen) // 2, 8)
    np.testing.assert_allclose(policy.q(seen[0], actions)[:, 0], q[:, 0], atol=1e-4)
    assert jax.grad(lambda action: policy.q(seen[0], action).min())(actions[0]).all()
    assert (policy.act(seen, jax.random.key(0)) != policy.act(seen)).mean() > 0.9
    with pytest.raises(fastfocus.InputError, match=r"not \(\.\.\., 29\)"):
        policy.act(actions)


def test_it_gives_the_q_that_the_audit_saw(unbroken):
    """That run standardises its observations. With no next state, the error is Q's own."""
    policy = fastfocus.load_policy(unbroken, 1, phase="offline", step=20)
    data = fastfocus.load_dataset(unbroken.manifest.data.path, "antmaze-umaze")
    given = {"samples": "all", "checkpoints": [20], "focus": {"definition": "equations"}}
    audit = fastfocus.audit_checkpoints(unbroken, quiet=True, **given).heads
    ahead = policy.q(data.next_observations, policy.act(data.next_observations)).min(0)
    errors = (
        10 * data.rewards
        - 5
        + 0.99 * data.masks * ahead
        - policy.q(data.observations, data.actions)
    )
    np.testing.assert_allclose(
        (errors**2).mean(1), audit["inconsistency"][audit["seed"] == 1], rtol=1e-4
    )


def test_it_is_the_latest_unless_another_is_named(copied):
    assert (
        fastfocus.load_policy(copied, 1).lane.mixing,
        fastfocus.load_policy(copied, 1).step,
    ) == ("road", 60)
    assert fastfocus.load_policy(copied, 0, step=40).lane.phase == "offline"
    fork = fastfocus.finetune_run(copied, sweep="agent.actor_rate=1e-4,0.1", quiet=True)
    assert fastfocus.load_policy(fork, 0, sweep="agent.actor-rate=1e-4").lane.sweep.endswith(
        "0.0001"
    )
    for run, given, message in [
        (copied, {}, "Give seed= one of: 0, 1"),
        (copied, {"seed": 5}, "no such policy with seed=5. It has: 0, 1"),
        (copied, {"seed": 0, "pool": "low"}, "It has: 'all'"),
        (fork, {"seed": 0}, "Give sweep="),
    ]:
        with pytest.raises(fastfocus.InputError, match=message):
            fastfocus.load_policy(run, **given)
