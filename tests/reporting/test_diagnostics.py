"""The parts of a report that say why: ROAD's bandit, the audit's ranking, episodes and videos."""

from pathlib import Path

import jax
import numpy as np
import pytest
import scipy.stats
from PIL import Image

import fastfocus
from fastfocus.config.settings import Road
from fastfocus.focus.footprints import GROUPS, Audit, calibration_rows
from fastfocus.focus.margins import margin_errors
from fastfocus.replay.road import Bandit
from fastfocus.reporting import bandit, comparisons, pool_gains, ranking, video
from fastfocus.runs.lane import Lane
from fastfocus.tasks.registry import find_task
from tests.made_up import made_up, merged
from tests.support import online_state, replay_of, tiny


def played(road, advantage, pulls=120):
    """The real bandit's pulls, when the last arm pays `advantage` more."""
    state, random, found = Bandit.init(road.window), np.random.default_rng(0), []
    choose = jax.jit(Bandit.choose, static_argnums=1)
    for step in range(pulls):
        arm = int(choose(state, len(road.arms), road.window, road.exploration))
        reward = advantage * (arm == len(road.arms) - 1) + 0.01 * random.normal()
        state = state.update(arm, reward)
        found.append((step, np.float32(road.arms[arm]), reward))
    return found


@pytest.mark.slow
@pytest.mark.parametrize("window", [30, 1000])
def test_the_reports_bandit_makes_the_real_ones_choices(window):
    road = Road(window=window, exploration=0.05)
    pulls = played(road, 0.2)
    history = bandit.History.of(pulls, road)
    choices = np.nan_to_num(history.means + history.bonuses, nan=np.inf).argmax(1)
    np.testing.assert_allclose(np.take(road.arms, choices[:-1]), [x[1] for x in pulls[1:]], 1e-6)


@pytest.mark.parametrize(
    ("exploration", "verdict"), [(2, "acts as uniform"), (0.001, "chooses: 0.5")]
)
def test_it_says_whether_road_is_choosing(unbroken, exploration, verdict):
    lane = Lane(0, 40, "all", "road", f"road.exploration={exploration}")
    run = made_up(Path("a"), unbroken, {lane: {60: 1}})
    pulls = played(Road(exploration=exploration), 0.05)
    names = "step", "ratio", "reward"
    run.table("mixing").append([lane.columns | dict(zip(names, x, strict=True)) for x in pulls])
    sheet = bandit.table(results := merged([run]), bandit.histories(results))
    (row,) = sheet.rows
    assert row["verdict"].startswith(verdict) and bool(bandit.notice(sheet)) == (exploration == 2)
    assert row["spread"].value == pytest.approx(0.05, abs=0.02)
    drawn = np.random.default_rng(0).multinomial(120, [0.2] * 5, 20_000) / 120
    assert row["by chance"] == pytest.approx(np.abs(drawn - 0.2).sum(1).mean() / 2, rel=0.02)


def test_a_margins_error_is_its_spread_over_other_calibration_rows():
    random, rows = np.random.default_rng(0), calibration_rows(10_000, GROUPS)
    levels = np.array([3.0, 1.0, 2.0])[:, None]

    def sums():
        shared = random.exponential(size=GROUPS)
        return levels * (shared + 0.3 * random.random((3, 3, GROUPS)))

    margins = [np.diff(np.sort(Audit.of(sums(), rows).score)) for _ in range(1500)]
    errors = np.mean([margin_errors(sums(), rows) for _ in range(20)], axis=0)
    assert np.isnan(errors[0]) and errors[1:] == pytest.approx(np.std(margins, axis=0), rel=0.08)


def test_the_ranking_and_its_gain(unbroken):
    """A pool of two ends between the scores 2 and 2.5, and gains as much as the CV."""
    gaps = {seed: np.array([2.5, 1, 3 + seed, 2]) for seed in range(4)}
    lanes = {
        Lane(seed, 40, pool, "none"): {60: 0.1 + (pool == "low") * gap.std() / gap.mean()}
        for seed, gap in gaps.items()
        for pool in ("all", "low")
    }
    run = made_up(Path("a"), unbroken, lanes)
    fixed = {"step": 40, "inconsistency": 0, "exposure": 0.25}
    run.table("audit").append(
        [
            fixed
            | {"seed": seed, "head": head, "gap": x, "margin_error": 0.1 * (seed + 1) * (x == 2)}
            for seed, gap in gaps.items()
            for head, x in enumerate(gap)
        ]
    )
    results = merged([run])
    (row,) = ranking.table(results, ranking.checkpoints(results)).rows
    assert (row["margin, %"].value, row["its error, %"]) == pytest.approx((25, 12.5))
    assert row["seeds with a clear edge"] == "2 of 4"
    (row,) = pool_gains.slope_table(results, pool_gains.gains(results, 0, "all")).rows
    assert row["gain for each 0.1 of CV"] == pytest.approx([0.1] * 3)


def test_gains_are_averaged_within_a_seed_and_set_beside_its_cv(unbroken):
    """Odd seeds have their highest CV at step 40, and `low` gains only from there."""
    gained = np.array([0.1, 0.2, 0.3, 0.4])
    starts = [
        (seed, (20, 40)[(seed + late) % 2], end)
        for seed in range(4)
        for late, end in enumerate(("highest", "lowest"))
    ]
    lanes = {
        Lane(seed, step, pool, "none", by_cv=end): {60: value}
        for seed, step, end in starts
        for pool, value in (
            ("all", 0.5),
            ("random", 0.45),
            ("low", 0.5 + gained[seed] * (end == "highest")),
        )
    }
    run = made_up(Path("a"), unbroken, lanes)
    run.table("audit").append(
        [
            {"seed": seed, "step": step, "head": head, "inconsistency": 0, "exposure": 0.25}
            | {"gap": 1 + head * (1 if end == "highest" else 0.1)}
            for seed, step, end in starts
            for head in range(4)
        ]
    )
    results = merged([run])
    gains = {x: pool_gains.gains(results, 0, x) for x in comparisons.CONTROLS}
    rows = {(x["pool"], x["minus"]): x for x in pool_gains.table(results, gains).rows}
    assert list(rows) == [("random", "all"), ("low", "all"), ("low", "random")]
    assert [x["gain in AUC"].value for x in rows.values()] == pytest.approx([-0.05, 0.125, 0.175])
    ends = scipy.stats.ttest_1samp(gained, 0).confidence_interval()
    assert rows["low", "all"]["highest CV minus lowest"] == pytest.approx((0.25, *ends))
    paired = comparisons.against(results, "random", 0).rows
    assert {x["variant"]: x["AUC"].value for x in paired} == pytest.approx(
        {"from highest CV, low": 0.3, "from lowest CV, low": 0.05}
    )


def test_a_sweep_of_the_bandit_is_compared_with_unswept_uniform(unbroken):
    finals = {("uniform", ""): 0.5, ("road", "road.exploration=0.1"): 0.7}
    finals["road", "agent.polyak=0.1"] = 0.9
    lanes = {Lane(0, 40, "all", *way): {60: value} for way, value in finals.items()}
    run = made_up(Path("a"), unbroken, lanes)
    run.table("mixing").append([x.columns | {"step": 20, "ratio": 0.1, "reward": 1} for x in lanes])
    results = merged([run])
    explored, other = bandit.table(results, bandit.histories(results)).rows
    assert explored["final minus uniform's"].value == pytest.approx(0.2)
    assert other["final minus uniform's"] is None


@pytest.mark.slow
def test_evaluations_have_their_length_and_q_beside_the_return(unbroken):
    """No tiny episode arrives, so each is worth -5 for ever."""
    table = unbroken.evaluations
    assert set(table["length"]) == {17}
    np.testing.assert_allclose(table["discounted_return"], -5 / (1 - 0.99))
    policy, start = fastfocus.load_policy(unbroken, 0), replay_of(unbroken).observations[0, ::17]
    q = policy.q(start, policy.act(start))
    (logged,) = table["q_start"][(table["seed"] == 0) & (table["step"] == 60)]
    assert logged == pytest.approx(float(q.mean()), abs=3 * float(q.mean(0).std()))


@pytest.mark.slow
def test_training_episodes_are_those_of_the_replay_buffer(tmp_path):
    online = {"envs": 3, "steps_per_update": 3, "steps": 200}
    task = {"episode_steps": 30, "reward_scale": 2, "reward_bias": 1}
    run = tiny(
        tmp_path,
        dataset=None,
        env="hopper-random",
        data={"rows": 500},
        online=online,
        task=task,
        seeds=1,
    )
    rewards, last = (replay_of(run).rewards[0] - 1) / 2, online_state(run).buffer.last[0]
    totals, ended = np.zeros(3), {}
    for step in range(200):
        totals[step % 3] += rewards[step]
        if last[step]:
            ended.setdefault(step // 10 * 10 + 10, []).append(totals[step % 3])
            totals[step % 3] = 0
    rows = [row for row in run.rows("training") if row["phase"] == "online"]
    assert len(ended) > 3 and [x["training_episodes"] for x in rows] == [
        len(ended.get(x["step"], ())) for x in rows
    ]
    logged = {row["step"]: row["training_return"] for row in rows if row["training_episodes"]}
    assert logged == pytest.approx({step: np.mean(own) for step, own in ended.items()}, rel=1e-5)
    # Its rewards are near 1 a step, so the discounted return lies just under 2r + 1 summed.
    for row in run.rows("evaluations"):
        whole = 2 * row["return"] + row["length"]
        assert 0.99**30 * whole < row["discounted_return"] < whole
    (*_, film) = fastfocus.evaluate_run(run, episodes=2, video=True, quiet=True).videos
    with Image.open(film) as gif:
        assert gif.n_frames > 1


@pytest.mark.slow
def test_a_video_is_written_and_the_page_plays_it(copied):
    films = fastfocus.evaluate_run(copied, episodes=2, video=True, seeds=[1], quiet=True).videos
    assert len(films) == 2
    with Image.open(films[-1]) as gif:
        assert gif.n_frames == 18
    (films[0].parent / "mine.gif").write_text("Not one of ours.")
    page = fastfocus.write_report(copied).page.read_text()
    assert page.count("data:image/gif") == 2 and "An episode: seed 1, from 40, all, road" in page


def test_the_robot_is_drawn_where_it_is():
    """On the map, an ant at the goal of umaze is in the lower left cell, even if NaN follows."""
    seen = np.zeros((3, 29))
    seen[:, :4], seen[2] = (0, 8, 0.6, 1), np.nan
    video.write(find_task("antmaze-umaze").scene(seen, np.array([8, 0])), Path("a.gif"), "", "")
    with Image.open("a.gif") as gif:
        pixels = np.asarray(gif.convert("RGB"))[:320, 320:]
    robot = np.argwhere((pixels == video._COLOURS["robot"]).all(-1)).mean(0)
    assert robot / 320 == pytest.approx((0.7, 0.3), abs=0.01)


def test_a_task_with_no_robot_has_no_video():
    with pytest.raises(fastfocus.InputError, match="--video does not apply in Pendulum-v1"):
        find_task("Pendulum-v1").require(video=True)
