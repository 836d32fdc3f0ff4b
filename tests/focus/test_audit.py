import itertools

import jax
import numpy as np
import pytest

import fastfocus
from fastfocus.agents.model import Knobs, Model
from fastfocus.agents.registry import make_learner
from fastfocus.config.variants import Pool
from fastfocus.focus.footprints import GROUPS, Audit, calibration_rows, exposure, intervals, regime
from fastfocus.focus.pools import pool_mask, state_pools
from fastfocus.runs import wsrl
from fastfocus.transitions import Batch
from tests.support import SAMPLE, WSRL

CONFIG = fastfocus.load_config("paper")


def audit_of(footprints):
    return Audit(np.array(footprints, float), np.zeros(10), np.full(10, 0.1))


def heads(text, audit, entropy=(0,)):
    return np.flatnonzero(pool_mask(Pool.parse(text), audit, CONFIG, entropy)).tolist()


@pytest.mark.parametrize("subset", [1, 2, 3, 5])
def test_exposure_equals_listing_every_subset_with_ties(subset):
    q, expected = np.random.default_rng(subset).integers(0, 4, (5, 40)), np.zeros((5, 40))
    subsets = list(map(list, itertools.combinations(range(5), subset)))
    for chosen in subsets:
        lowest = q[chosen] == q[chosen].min(0)
        expected[chosen] += lowest / lowest.sum(0) / len(subsets)
    np.testing.assert_allclose(exposure(q, subset, False), expected, atol=1e-6)


@pytest.mark.parametrize("subset", [1, 2, 3])
def test_exposure_with_replacement_equals_listing_every_draw(subset):
    q, expected = np.random.default_rng(subset).integers(0, 4, (5, 40)), np.zeros((5, 40))
    for drawn in itertools.product(range(5), repeat=subset):
        chosen = sorted(set(drawn))
        lowest = q[chosen] == q[chosen].min(0)
        expected[chosen] += lowest / lowest.sum(0) / 5**subset
    np.testing.assert_allclose(exposure(q, subset, True), expected, atol=1e-6)


def test_calibration_rows_are_distinct_and_nested():
    few, many = calibration_rows(5000, 700), calibration_rows(5000, 10**9)
    assert sorted(many[many >= 0]) == list(range(5000))
    np.testing.assert_array_equal(few[few >= 0], many.ravel()[:700])


@pytest.mark.slow
def test_bootstrap_covers_the_true_footprints():
    random, truth, rows = (
        np.random.default_rng(0),
        np.array([1.0, 1.5, 3]),
        calibration_rows(2048, 2048),
    )
    covered = []
    for _ in range(60):
        sums = np.zeros((3, 3, GROUPS))
        sums[0] = (truth[:, None, None] * random.exponential(size=(3, 4, GROUPS))).sum(1)
        (low, high), cv = intervals(sums, rows)
        covered += [*((low < truth) & (truth < high)), cv[0] < truth.std() / truth.mean() < cv[1]]
    assert 0.9 <= np.mean(covered) <= 0.99


def test_pools():
    audit = audit_of([5, 1, 9, 3, 7, 2, 8, 4, 6, 0])
    assert heads("all", audit) == list(range(10))
    assert (heads("low", audit), heads("high", audit)) == ([1, 3, 5, 7, 9], [0, 2, 4, 6, 8])
    assert (heads("low:2", audit), heads("high:1", audit)) == ([1, 9], [2])
    drawn = [tuple(heads("random", audit, (seed, step))) for seed in range(4) for step in (10, 20)]
    assert {len(each) for each in drawn} == {5} and len(set(drawn)) > 6
    assert heads("low", audit_of([np.nan] * 10)) == list(range(10))


def test_low_footprint_leaves_exposure_out():
    audit = Audit(np.arange(1.0, 11), np.zeros(10), 0.5 ** np.arange(0, 20, 2))
    assert (heads("low_footprint:2", audit), heads("low:2", audit)) == ([0, 1], [8, 9])


def test_outliers_go_only_when_cv_passes_the_threshold():
    calm = 3 + 0.01 * np.arange(10)
    mild, severe = audit_of(calm + np.eye(10)[6]), audit_of(calm + 7 * np.eye(10)[6])
    assert [regime(each.cv) for each in (audit_of(calm), mild, severe)] == [
        "no signal",
        "moderate",
        "strong",
    ]
    assert heads("outliers", mild) == list(range(10))
    assert heads("outliers", severe) == [0, 1, 2, 3, 4, 5, 7, 8, 9]


@pytest.mark.slow
@pytest.mark.parametrize("definition", ["authors", "equations"])
def test_state_pool_leaves_out_a_head_that_is_wrong_everywhere(definition):
    checkpoint = wsrl.read(WSRL / "checkpoint")
    config = fastfocus.load_config("paper", **checkpoint.shape)
    state = jax.tree.map(np.array, checkpoint.state)
    model = Model(make_learner(config, 29, 8), state, Knobs.of(config))
    critic = state.params["critic"]
    critic["trunk"]["LayerNorm_3"]["bias"][2] += 1000 * (critic["output"]["kernel"][:, 0] < 0)
    batch = Batch.unpack(fastfocus.load_dataset(SAMPLE, "antmaze-umaze").rows[::70], 29)
    pools = np.asarray(state_pools(definition, model, batch.replace(masks=0 * batch.masks), 4))
    assert (pools.sum(1) == 4).all() and not pools[:, 2].any()
    assert len(np.unique(pools, axis=0)) > 1


@pytest.mark.parametrize("result", [[], [10], [True] * 10])
def test_a_users_rule_must_return_heads(result):
    fastfocus.register_pool("mine", lambda audit, request: result)
    with pytest.raises(fastfocus.InputError, match="indices"):
        heads("mine", audit_of(range(10)))
