"""Hand-worked cases, and the building blocks against SciPy and plain counting."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats

from fastfocus.agents import losses
from fastfocus.agents.gaussian import Gaussian
from fastfocus.agents.interface import draw_heads
from fastfocus.config.learners import EnsembleSettings
from fastfocus.replay.balanced import priority, ratio_loss

A = jnp.array


@pytest.mark.slow
@pytest.mark.parametrize(
    ("loss", "arguments", "expected"),
    [
        (losses.td, (A([[1.0, 2], [3, 4]]), A([1.0, 0])), (0 + 4 + 4 + 16) / 4),
        (losses.bootstrap, (A([1.0, 5]), A([1.0, 0]), A([10.0, 10]), 0.9), [10, 5]),
        # e^0 * 2 for the uniform action; e^1 / e^-1 for the policy's.
        (
            losses.soft_maximum,
            (A([[0.0]]), A([[1.0]]), A([[-1.0]]), A([-jnp.inf]), 1),
            math.log(2 + math.e**2),
        ),
        # The floor lifts the policy's action, and not the uniform one.
        (
            losses.soft_maximum,
            (A([[0.0]]), A([[1.0]]), A([[-1.0]]), A([3.0]), 1),
            math.log(2 + math.e**4),
        ),
        (losses.soft_actor, (A([2.0, 4]), A([-1.0, 3]), 0.5), 0.5 - 3),
        (losses.cloning, (A([[1.0, 1], [9, 9]]), A([[0.0, -1], [0, 0]]), A([1.0, 0])), 5),
        (losses.cloning, (A([[1.0]]), A([[0.0]]), A([0.0])), 0),
        (losses.lagrange, (0.0, 3.0), 3 * math.log(2)),
        (losses.expectile, (A([2.0, -1]), 0.9), (0.9 * 4 + 0.1) / 2),
        (losses.advantage_weighted, (A([-1.0, -2]), A([0.1, 5]), 10.0), (math.e + 200) / 2),
        (ratio_loss, (A([3.0]), A([3.0])), math.log(2) - math.log(1.5)),
        (priority, (A([32.0, 0]), A([1.0, 243])), [1, 1e-3]),
    ],
)
def test_hand_worked(loss, arguments, expected):
    np.testing.assert_allclose(loss(*arguments), expected, rtol=1e-6)


@pytest.mark.parametrize("squashed", [True, False])
def test_policy_density(squashed):
    policy, noise = Gaussian(A([[0.3, -0.2]]), jnp.log(A([0.2, 0.1])), squashed), A([[1.0, -2.0]])
    action, log_prob = policy.sample(noise)
    expected = scipy.stats.norm([0.3, -0.2], [0.2, 0.1]).logpdf([0.5, -0.4]).sum()
    expected -= squashed * np.log(1 - np.tanh([0.5, -0.4]) ** 2).sum()
    np.testing.assert_allclose([log_prob[0], policy.log_prob(action)[0]], expected, atol=1e-5)


@pytest.mark.parametrize("replacement", [True, False])
def test_heads_are_drawn_evenly_from_each_rows_pool(replacement):
    pools = np.array([[0, 1, 1, 0, 1, 0], [1, 0, 0, 1, 0, 1]], bool)
    keys, settings = (
        jax.random.split(jax.random.key(0), 6000),
        EnsembleSettings(heads=6, replacement=replacement),
    )
    drawn = np.asarray(jax.vmap(lambda key: draw_heads(key, pools, settings))(keys))
    for row, pool in enumerate(pools):
        shares = np.bincount(drawn[:, row].ravel(), minlength=6) / 12000
        assert not shares[~pool].any()
        np.testing.assert_allclose(shares[pool], 1 / 3, atol=0.02)
    assert (drawn[..., 0] == drawn[..., 1]).mean() == pytest.approx(replacement / 3, abs=0.02)
