import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats

from fastfocus.replay.balanced import Estimator
from fastfocus.replay.buffer import Buffer, mixed_slices
from fastfocus.replay.priorities import PriorityTree
from fastfocus.transitions import RETURN_COLUMN, Rewards

KEY = jax.random.key(0)


def filled(rows, capacity=None):
    return Buffer.empty(capacity or len(rows), rows.shape[1]).add(rows, jnp.zeros(len(rows), bool))


@pytest.mark.parametrize("ratio", [0, 0.1, 0.3, 0.5, 1])
def test_every_slice_holds_the_ratio_and_only_stored_rows(ratio):
    index = np.asarray(
        mixed_slices(KEY, filled(jnp.ones((7, 1))), filled(jnp.ones((3, 1)), 100), ratio, (4, 256))
    )
    assert ((index < 7).sum(1) == round(ratio * 256)).all()
    assert set(index[index >= 7]) == ({7, 8, 9} if ratio < 1 else set())


@pytest.mark.parametrize("sparse", [True, False])
@pytest.mark.parametrize("seed", range(4))
def test_returns_match_a_plain_loop(seed, sparse):
    random, transform = np.random.default_rng(seed), Rewards(10, -5, 0.99, 0 if sparse else None)
    count = random.integers(1, 600)
    masks, last = 1.0 * (random.random(count) > 0.02), random.random(count) < 0.02
    last[-1] = True
    rewards = transform(1 - masks if sparse else random.normal(size=count))
    expected, ahead = np.zeros(count), 0.0
    for row in reversed(range(count)):
        ahead = (-500.0 if sparse else 0.0) if last[row] else ahead
        ahead = expected[row] = rewards[row] + 0.99 * masks[row] * ahead
    np.testing.assert_allclose(transform.returns(rewards, masks, last), expected, atol=1e-8)


def test_an_ended_episode_gets_its_returns_and_no_other_row_does():
    # reward, mask, return, offline
    rows = jnp.array([[-5, 1, 7, 0], [-5, 1, -jnp.inf, 0], [5, 0, -jnp.inf, 0]])
    buffer, transform = filled(rows, 4), Rewards(10, -5, 0.99, 0)
    returns = buffer.fill_returns(np.array([2]), np.array([2]), 9, transform).rows[:, RETURN_COLUMN]
    np.testing.assert_allclose(returns, [7, -5 + 0.99 * 5, 5, 0], atol=1e-4)
    np.testing.assert_array_equal(
        buffer.fill_returns(np.array([2]), np.array([0]), 9, transform).rows, buffer.rows
    )


@pytest.mark.parametrize("idle", [0, None])
def test_returns_of_episodes_longer_than_one_window(idle):
    random, transform = np.random.default_rng(0), Rewards(2, -1, 0.999, idle)
    rewards, masks = random.normal(size=(2600, 2)).astype("f"), np.ones((2600, 2), "f")
    masks[-1, 0] = 0
    rows = np.stack([rewards, masks, 7 + 0 * masks, 0 * masks], -1).reshape(-1, 4)
    buffer, lengths = filled(jnp.array(rows)).replace(envs=2), np.array([2500, 1025])
    returns = buffer.fill_returns(np.array([5198, 5199]), lengths, 2500, transform).rows[
        :, RETURN_COLUMN
    ]
    for env, length in enumerate(lengths):
        ahead, expected = transform.floor, np.full(2600, 7.0)
        for row in range(2599, 2599 - length, -1):
            ahead = expected[row] = rewards[row, env] + 0.999 * masks[row, env] * ahead
        np.testing.assert_allclose(returns[env::2], expected, atol=0.05)


@pytest.mark.slow
def test_draws_follow_the_priorities():
    random, priorities = np.random.default_rng(0), np.zeros(1_200_000, np.float32)
    index = random.choice(len(priorities), 60, replace=False)
    priorities[index[:40]] = random.uniform(0.5, 5, 40)
    changed = random.uniform(0.5, 5, 40).astype(np.float32)
    tree = PriorityTree.init(jnp.array(priorities)).update(index[20:], changed)
    priorities[index[20:]] = changed
    counts = np.bincount(tree.sample(KEY, 40_000), minlength=len(priorities))[index]
    assert counts.sum() == 40_000
    shares = priorities[index].astype(float) / priorities[index].sum(dtype=float)
    assert scipy.stats.chisquare(counts, 40_000 * shares).pvalue > 0.01


@pytest.mark.slow
def test_the_network_recovers_a_known_density_ratio():
    """N(0.5, 1) over N(0, 1) is exp(x / 2 - 1 / 8)."""

    def update(estimator, key):
        offline, online = jax.random.normal(key, (2, 256, 1))
        estimator, _ = estimator.update(offline, online + 0.5, points)
        return estimator, estimator(points)

    points = jnp.array([[-1.0], [0], [1], [1.5]])
    _, ratios = jax.lax.scan(update, Estimator.init(KEY, 1), jax.random.split(KEY, 5000))
    # A rare row with w near 0 throws the network off for a while, at steps that rounding decides.
    typical = np.median(ratios[-2500:], axis=0)
    np.testing.assert_allclose(typical, np.exp(points[:, 0] / 2 - 1 / 8), rtol=0.08)
