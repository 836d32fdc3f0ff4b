"""Against rliable's own results on two score matrices, and on tasks with unequal seeds."""

import json

import numpy as np
import pytest

from fastfocus.reporting import aggregates
from tests.support import DATA

RLIABLE = json.loads((DATA / "rliable.json").read_text())


def assert_as_rliable(found, theirs, step=0.0):
    """2,000 resamples place an end to about 2% of the width, or to the statistic's own `step`."""
    value, low, high = theirs
    assert found.plain.value == pytest.approx(value, abs=1e-12)
    assert found.plain[1:] == pytest.approx((low, high), abs=0.06 * (high - low) + step)
    assert found.widened.low <= found.plain.low and found.plain.high <= found.widened.high + 1e-12


@pytest.mark.parametrize("seeds", RLIABLE)
def test_against_rliable(seeds):
    theirs = RLIABLE[seeds]
    scores, baseline = (list(np.transpose(theirs[name])) for name in ("scores", "baseline"))
    for name, expected in zip(aggregates.AGGREGATES, theirs["aggregates"], strict=True):
        assert_as_rliable(aggregates.aggregate(name, scores), expected)
    profile = aggregates.profile(scores, np.array(theirs["levels"]))
    for found, expected in zip(profile, theirs["profile"], strict=True):
        assert_as_rliable(found, expected, step=1 / np.size(scores))
    assert_as_rliable(aggregates.improvement(scores, baseline, [False] * 5), theirs["improvement"])


@pytest.mark.parametrize("name", aggregates.AGGREGATES)
def test_a_task_weighs_the_same_however_many_seeds_it_has(name):
    scores = list(np.random.default_rng(0).random((3, 4)))
    more = [np.tile(scores[0], 3), *scores[1:]]
    assert aggregates.AGGREGATES[name](more) == pytest.approx(aggregates.AGGREGATES[name](scores))


def test_too_few_seeds_give_no_interval_and_perfect_ones_do_not_give_a_point():
    assert np.isnan(aggregates.aggregate("mean", [np.ones(2), np.ones(9)]).widened[1:]).all()
    assert aggregates.aggregate("IQM", [np.ones(4)] * 2, episodes=80).widened.low < 0.96
    assert aggregates.improvement([np.ones(4)], [np.zeros(4)], [False]).widened.low < 0.7


def test_paired_seeds_are_resampled_together():
    theirs = [np.linspace(0, 1, 16)]
    ours = [theirs[0] + 0.01]
    together, apart = (aggregates.improvement(ours, theirs, [x]).plain for x in (True, False))
    assert together.value == apart.value and together.low > 0.5 > apart.low
