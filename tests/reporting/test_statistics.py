import numpy as np
import pytest
import scipy.stats

from fastfocus.reporting import statistics
from fastfocus.reporting.sheet import Sheet
from fastfocus.reporting.statistics import Sample


def test_mean_by_hand():
    # s = sqrt(5/3), and t(3) = 3.182446.
    reach = 3.182446 * np.sqrt(5 / 3) / 2
    assert statistics.mean([1, 2, 3, 4]) == pytest.approx((2.5, 2.5 - reach, 2.5 + reach))


def test_one_seed_has_no_interval():
    assert statistics.mean([0.4]).within(0, 1).text() == "0.40"


def test_pairs_are_matched_by_seed():
    ours, theirs = (
        {seed: Sample(x) for seed, x in each.items()}
        for each in ({0: 0.5, 1: 0.2, 2: 0.9, 7: 1.0}, {2: 0.7, 1: 0.3, 0: 0.1})
    )
    interval = scipy.stats.ttest_rel([0.5, 0.2, 0.9], [0.1, 0.3, 0.7]).confidence_interval()
    assert statistics.paired(ours, theirs, is_rate=False)[0] == pytest.approx((0.5 / 3, *interval))


@pytest.mark.parametrize(("successes", "episodes"), [(3, 3), (0, 10), (7, 20)])
def test_seeds_that_agree_get_wilsons_interval_over_their_episodes(successes, episodes):
    wilson = scipy.stats.binomtest(2 * successes, 2 * episodes).proportion_ci(method="wilson")
    estimate = statistics.over_seeds([Sample(successes / episodes, episodes)] * 2, is_rate=True)
    assert estimate[1:] == pytest.approx(tuple(wilson), abs=1e-9)


def test_changes_that_agree_get_newcombes_interval():
    """56/70 minus 48/80 is 0.0524 to 0.3339 by method 10 of Newcombe (1998)."""
    ours, theirs = (dict.fromkeys((0, 1), x) for x in (Sample(0.8, 35), Sample(0.6, 40)))
    assert statistics.paired(ours, theirs, True)[0] == pytest.approx(
        (0.2, 0.0524, 0.3339), abs=1e-4
    )


def test_returns_that_agree_get_the_interval_of_their_episodes():
    estimate = statistics.over_seeds([Sample(5, 8, spread=2)] * 2, is_rate=False)
    assert estimate == pytest.approx((5, *scipy.stats.norm(5, 2 / 4).interval(0.95)))


@pytest.mark.parametrize(("seeds", "episodes", "truth"), [(2, 3, 0.9), (3, 10, 0.97), (4, 5, 0.5)])
def test_intervals_of_few_episodes_cover_the_truth(seeds, episodes, truth):
    rates = np.random.default_rng(0).binomial(episodes, truth, (1000, seeds)) / episodes
    found = [statistics.over_seeds([Sample(x, episodes) for x in own], True) for own in rates]
    assert np.mean([low <= truth <= high for _, low, high in found]) >= 0.95


def test_interquartile_mean_against_scipy():
    values = np.random.default_rng(0).exponential(size=11)
    assert statistics.interquartile_mean(values).value == pytest.approx(
        scipy.stats.trim_mean(values, 0.25)
    )
    yuen = scipy.stats.ttest_ind(values, np.zeros(11), equal_var=False, trim=0.25)
    assert statistics.interquartile_mean(values)[1:] == pytest.approx(
        tuple(yuen.confidence_interval())
    )


@pytest.mark.parametrize("seeds", [4, 16])
@pytest.mark.parametrize("estimator", [statistics.mean, statistics.interquartile_mean])
def test_intervals_cover_the_truth_95_times_in_100(estimator, seeds):
    samples = np.random.default_rng(seeds).normal(0.6, 0.1, (4000, seeds))
    assert np.mean([low < 0.6 < high for _, low, high in map(estimator, samples)]) == pytest.approx(
        0.95, abs=0.02
    )


def test_table_two_by_hand():
    curve = {5: 0, 10: 0, 20: 0.5, 25: 18 / 20, 30: 1, 35: 0.8}
    result = statistics.transfer({step: Sample(x, 20) for step, x in curve.items()}, burn_in=20)
    expected = 0.8, np.sqrt((0.09 + 0.01 + 0.04) / 4), 0.5, 0.8
    assert [each.value for each in result] == pytest.approx(expected)
    assert [each.trials for each in result] == [80, 0, 4, 20]


def test_text_stays_text(tmp_path):
    sheet = Sheet(
        "a",
        "A",
        [{"run": "=1+1", "x": statistics.Estimate(-1.0, -2.0, 0.5)}, {"run": r"\b_5%", "x": None}],
    )
    sheet.write_csv(tmp_path / "a.csv")
    assert (
        tmp_path / "a.csv"
    ).read_text() == "run,x,x low,x high\n'=1+1,-1.0,-2.0,0.5\n\\b_5%,,,\n"
    assert r"\textbackslash{}b\_5\% &  \\" in sheet.latex()


def as_samples(values):
    return dict(enumerate(map(statistics.Sample, values)))


def test_an_unpaired_difference_has_welchs_interval():
    ours, theirs = [3.0, 4.5, 2.0, 6.0, 5.5], [1.0, 1.4, 0.9]
    interval = scipy.stats.ttest_ind(ours, theirs, equal_var=False).confidence_interval()
    found = statistics.unpaired(as_samples(ours), as_samples(theirs), is_rate=False)
    assert found.estimate == pytest.approx((3.1, *interval))
    alone = statistics.unpaired(as_samples(ours), as_samples([1.0]), is_rate=False)
    assert np.isnan([alone.estimate.low, alone.resolvable]).all()


def test_the_resolvable_difference_is_detected_four_times_in_five():
    random = np.random.default_rng(0)
    noise = scipy.stats.zscore(random.normal(size=8), ddof=1)
    size = statistics.paired(as_samples(noise), as_samples(0 * noise), False).resolvable
    detected = scipy.stats.ttest_1samp(random.normal(size, 1, (8, 4000)), 0).pvalue < 0.05
    assert detected.mean() == pytest.approx(0.8, abs=0.025)


def test_a_slope_is_least_squares_and_its_error_a_jackknife_over_seeds():
    points = np.random.default_rng(1).normal(size=(5, 3, 2))

    def fitted(own):
        return scipy.stats.linregress(*np.concatenate(own).T).slope

    others = [fitted(np.delete(points, seed, axis=0)) for seed in range(5)]
    interval = scipy.stats.t.interval(0.95, 4, fitted(points), 2 * np.std(others))
    assert statistics.slope(list(points)) == pytest.approx((fitted(points), *interval))
    assert np.isnan(statistics.slope([np.array([[0.1, y]]) for y in range(5)])).all()


def test_few_seeds_allow_for_a_collapse_that_none_of_them_shows():
    few, many = (statistics.success_rate([statistics.Sample(0.9, 50)] * n) for n in (4, 11))
    low, high = scipy.stats.binomtest(180, 200).proportion_ci(method="wilson")
    assert few == pytest.approx((0.9, 0.8 * low, high)) and many.low > 0.87
