import math
import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from fastfocus.replay import road
from fastfocus.replay.road import Bandit


def play(rewards, capacity, window, exploration):
    def pull(bandit, offered):
        arm = bandit.choose(5, window, exploration)
        return bandit.update(arm, offered[arm]), arm

    return np.asarray(jax.lax.scan(pull, Bandit.init(capacity), rewards)[1])


def test_finds_the_best_arm_and_follows_it_when_it_changes():
    best = np.repeat([3, 0], 1500)
    rewards = 2 * np.eye(5)[best] + np.random.default_rng(0).normal(0, 0.5, (3000, 5))
    arms = play(rewards, 1000, 1000, 2.0)
    assert arms[:5].tolist() == [0, 1, 2, 3, 4]
    assert (arms[100:1500] == 3).mean() > 0.95
    assert (arms[2500:] == 0).mean() > 0.95


@pytest.mark.parametrize("window", [3, 7, 20])
def test_matches_the_formula_written_plainly(window):
    rewards, history = np.random.default_rng(window).normal(size=(80, 5)), []

    def bound(arm):
        seen = [reward for pulled, reward in history[-window:] if pulled == arm]
        return (
            np.mean(seen) + math.sqrt(1.5 * math.log(min(len(history) + 1, window)) / len(seen))
            if seen
            else math.inf
        )

    for offered in rewards:
        arm = max(range(5), key=bound)
        history.append((arm, offered[arm]))
    assert play(rewards, 20, window, 1.5).tolist() == [arm for arm, _ in history]


def test_reward_by_hand():
    """The policy always plays 1. The lower head's Q is the action."""
    model = types.SimpleNamespace(
        act=lambda seen, key, explore: jnp.ones_like(seen) * explore,
        q=lambda seen, actions: jnp.stack([actions[..., 0], 5 + 3 * actions[..., 0]]),
    )
    offline, online = (
        types.SimpleNamespace(observations=jnp.zeros((2, 1)), actions=jnp.full((2, 1), a))
        for a in (-1.0, 0.5)
    )
    assert road.reward(jax.random.key(0), model, offline, online, 2.0) == pytest.approx(2 - 2 * 0.5)
