import csv
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import fastfocus
from fastfocus.config.variants import ROAD_TABLE
from fastfocus.reporting import comparisons, curves
from fastfocus.reporting.closing import closing
from fastfocus.reporting.summaries import summary
from fastfocus.runs.lane import Lane, Variant
from fastfocus.runs.outputs import LEDGER
from fastfocus.tasks.registry import find_task
from tests.made_up import made_up, merged, seed_of
from tests.support import contents


def summaries(report):
    return [sheet for name, sheet in report.tables.items() if name.endswith("summary")]


def test_runs_merge_and_no_seed_counts_twice(unbroken, tmp_path):
    first = made_up(
        tmp_path / "a",
        unbroken,
        seed_of(0, 0.8, all=0.6, low=0.9) | seed_of(1, 0.6, all=0.2, low=0.3),
    )
    second = made_up(
        tmp_path / "b",
        unbroken,
        seed_of(1, 0.0, all=0.0, low=0.0) | seed_of(2, 0.7, all=0.7, low=0.9),
        first_seed=1,
    )
    flag = {"step": 30, "health": "diverged"}
    second.table("training").append([Lane(2, 40, "all", "road").columns | flag])
    results = merged([first, second])
    row = summary(results).rows[0]
    assert (results.seeds, results.repeated, row["failed"]) == ([0, 1, 2], 2, "1 of 3")
    assert [
        row[key].value for key in ("pretrained", "fine-tuned", "paired change")
    ] == pytest.approx([0.7, 0.5, -0.2])
    (paired,) = comparisons.against(results, "all", 0).rows
    # The differences are 0.3, 0.1 and 0.2, and t(2) = 4.302653.
    reach = 4.302653 * 0.1 / np.sqrt(3)
    assert paired["Final"] == pytest.approx((0.2, 0.2 - reach, 0.2 + reach))
    assert paired["AUC"].value == pytest.approx(0.1)


def test_a_difference_of_success_rates_stays_in_its_range(unbroken, tmp_path):
    lanes = seed_of(0, 0.75, all=0.95) | seed_of(1, 0.95, all=0.5)
    (row,) = summary(merged([made_up(tmp_path / "a", unbroken, lanes)])).rows
    assert row["paired change"] == pytest.approx((-0.125, -1, 1))


def test_roads_table_marks_the_best_fixed_ratio(unbroken, tmp_path):
    finals = {
        "none": (0.1, 0.2),
        "fixed:0.3": (0.5, 0.7),
        "uniform": (0.9, 0.9),
        "road": (0.6, 0.9),
    }
    lanes = {
        Lane(seed, 40, "all", rule): {60: own[seed]}
        for rule, own in finals.items()
        for seed in (0, 1)
    }
    rows = {
        row["rule"]: row
        for row in comparisons.mixing_table(merged([made_up(tmp_path, unbroken, lanes)])).rows
    }
    assert [rule for rule, row in rows.items() if row["note"]] == ["fixed:0.3"]
    assert [
        rows[rule]["ROAD minus this"].value for rule in ("fixed:0.3", "uniform")
    ] == pytest.approx([0.15, -0.15])


@pytest.mark.parametrize("rules", [ROAD_TABLE, [f"fixed:0.{n}" for n in range(11, 50)]])
def test_the_closing_output_fits_one_screen(unbroken, rules):
    lanes = {Lane(seed): {40: 0.5} for seed in (0, 1)} | {
        Lane(seed, 40, "all", rule): {60: 0.9 if rule == "fixed:0.2" else 0.6 + seed / 10}
        for rule in rules
        for seed in (0, 1)
    }
    text = closing(made_up(Path("my run"), unbroken, lanes))
    lines = text.strip().splitlines()
    assert len(lines) <= 20 and max(map(len, lines)) <= 80
    assert lines[1].split()[:2] == ["pretrained", "0.50"] and "report 'my run'" in text
    if "road" in rules:
        assert "ROAD minus this" in text and "these seeds: fixed:0.2" in text
        row = next(line for line in lines if line.split()[0] == "fixed:0.2")
        assert re.sub(r"\[.*?\]", "", row).split() == ["fixed:0.2", "0.90", "+0.40", "-0.25"]
    else:
        assert "and 29 more" in text


def test_ratio_over_time_is_weighted_by_time(unbroken, tmp_path):
    lane = Lane(0, 40, "all", "road")
    run = made_up(tmp_path, unbroken, {lane: {200: 1}}, online={"steps": 200, "warmup": 0})
    run.table("mixing").append(
        [lane.columns | {"step": step, "share": share} for step, share in [(2, 0.5), (20, 0.1)]]
    )
    curve = curves.ratio_curves(merged([run]))[Variant(40, "all", "road", "")][0]
    assert {step: x.value for step, x in curve.items()} == pytest.approx({10: 0.18, 20: 0.1})


@pytest.mark.slow
def test_protocols_are_not_pooled_and_one_seed_says_so(unbroken, tmp_path):
    runs = [
        made_up(
            tmp_path / str(seed),
            unbroken,
            seed_of(seed, 0.5, all=seed),
            agent={"polyak": 0.1 + seed / 2},
        )
        for seed in (0, 1)
    ]
    report = fastfocus.write_report([run.path for run in runs])
    assert [each.rows[0]["fine-tuned"].text() for each in summaries(report)] == ["0.00", "1.00"]
    page = report.page.read_text()
    assert "agent.polyak is 0.6, not 0.1" in page and "one seed, so there are no intervals" in page


@pytest.mark.slow
def test_the_page_is_self_contained_and_a_name_stays_text(unbroken, tmp_path):
    report = fastfocus.write_report(shutil.copytree(unbroken.path, tmp_path / "<b>=1+1"))
    page, folder = report.page.read_text(), report.page.parent
    assert "<b>" not in page and "&lt;b&gt;=1+1" in page
    assert r"\textless{}b\textgreater{}=1+1" in (folder / "runs.tex").read_text()
    assert set(re.findall(r'src="(.{14})', page)) == {"data:image/png"}
    links = set(re.findall(r'href="([^#].*?)"', page))
    assert set(re.findall(r'href="#(.*?)"', page)) <= set(re.findall(r'id="(.*?)"', page))
    assert links == {path.name for path in folder.iterdir()} - {"index.html", LEDGER}
    assert {
        "curves.pdf",
        "footprints.png",
        "paths.png",
        "ratios.png",
        "transfer.tex",
        "top-head.csv",
        "lanes-fine-tuning.pdf",
        "arms.png",
        "ranking-checks.png",
    } <= links


@pytest.mark.slow
def test_runs_whose_lanes_differ_are_not_merged_whichever_comes_first(unbroken, tmp_path):
    runs = [made_up(tmp_path / str(x), unbroken, seed_of(0, 0.5, all=x)) for x in (0.2, 0.9)]
    for order in (1, -1):
        report = fastfocus.write_report(runs[::order], out=f"report{order}")
        assert [x.rows[0]["fine-tuned"].value for x in summaries(report)] == [0.2, 0.9][::order]
        assert "has other results at step 60" in report.sections[1].notices[0]


@pytest.mark.slow
def test_each_row_has_its_own_seeds_and_step(unbroken, tmp_path):
    lanes = {Lane(seed): {40: seed / 4} for seed in range(4)}
    lanes |= {Lane(seed, 40, "all", "road"): {25: 0.1, 60: 0.9} for seed in range(4)}
    lanes |= {Lane(seed, 40, "all", "none"): {25: 0.1, 60: 0.5} for seed in range(2)}
    lanes |= {Lane(seed, 40, "all", "uniform"): {25: 0.3, 50: 1} for seed in range(2)}
    lanes[Lane(2, 40, "all", "uniform")] = {25: 0.3}
    run = made_up(tmp_path / "a", unbroken, lanes)
    tables = fastfocus.write_report(run).tables
    stated = [(row["seeds"], row["step"], row["unfinished"]) for row in tables["summary"].rows]
    assert stated == [(4, 60, 0), (2, 60, 0), (3, 25, 3)]
    assert [row["pretrained"].value for row in tables["summary"].rows] == [0.375, 0.125, 0.25]
    assert [row["pairs"] for row in tables["mixing"].rows] == [None, 2, None]
    assert not any("4 seeds" in sheet.note for sheet in tables.values())
    assert "over 2 to 4 seeds" in closing(run) and "step" in closing(run)


@pytest.mark.parametrize("stored", [np.nan, 0])
def test_a_failed_lane_never_raises_a_mean(unbroken, tmp_path, stored):
    """Earlier formats stored 0 for it."""
    lanes = seed_of(0, -9, all=-5) | seed_of(1, -7, all=-4) | seed_of(2, -7, all=stored)
    run = made_up(tmp_path / "a", unbroken, lanes, find_task("Pendulum-v1"))
    run.table("training").append(
        [Lane(2, 40, "all", "road").columns | {"step": 30, "health": "nan"}]
    )
    (row,) = summary(merged([run])).rows
    assert (row["fine-tuned"].value, row["seeds"], row["failed"]) == (-6, 3, "1 of 3")


@pytest.mark.slow
def test_numbers_in_every_csv_are_numbers(unbroken, tmp_path):
    lanes = seed_of(0, 0.4, all=0.6, low=0.1) | seed_of(1, 0.65, all=0.5, low=0.9)
    folder = fastfocus.write_report(made_up(tmp_path / "a", unbroken, lanes)).page.parent
    assert not any(",'" in path.read_text() for path in folder.glob("*.csv"))
    rows = csv.DictReader((folder / "each-seed.csv").read_text().splitlines())
    assert [float(row["change"]) for row in rows] == pytest.approx([0.2, -0.15, -0.3, 0.25])


@pytest.mark.slow
def test_names_are_stable_and_no_stale_file_stays(unbroken, tmp_path):
    run = made_up(tmp_path / "a", unbroken, seed_of(0, 0.5, all=0.6))
    folder = fastfocus.write_report(run).page.parent
    (folder / "notes.txt").write_text("mine")
    before, text = set(contents(folder)), (folder / "summary.tex").read_text()
    seen = []
    for name, polyak in (("z", 0.5), ("b", 0.6)):
        made_up(
            run.path / "forks" / name,
            unbroken,
            seed_of(0, 0.5, all=polyak),
            agent={"polyak": polyak},
        )
        items = (x for section in fastfocus.write_report(run).sections for x in section.items)
        seen.append({item.stem: item.sheet.cells for item in items if item.sheet})
    assert seen[0].items() <= seen[1].items() and (folder / "summary.tex").read_text() == text
    shutil.rmtree(run.path / "forks")
    fastfocus.write_report(run)
    assert set(contents(folder)) == before


@pytest.mark.slow
def test_a_report_of_thousands_of_variants_draws_only_some(unbroken, tmp_path):
    lanes = {Lane(0, 40, "all", "road", f"agent.polyak={n / 1e4}"): {60: 0.5} for n in range(3000)}
    results = merged([made_up(tmp_path / "a", unbroken, {Lane(0): {40: 0.5}} | lanes)])
    assert "40 of 3,000 variants" in curves.overview(results).get_suptitle()
    assert len(summary(results).rows) == 3000


def test_auc_leaves_out_the_end_of_a_shorter_run(unbroken, tmp_path):
    lanes = {Lane(0, 40, "all", "road"): {25: 0.2, 33: 1, 50: 0.4, 60: 0.6}}
    results = merged([made_up(tmp_path, unbroken, lanes)])
    assert comparisons.transfer_table(results, 0).rows[0]["AUC"].value == pytest.approx(0.4)
