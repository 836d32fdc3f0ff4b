"""Methods by tasks: every number against NumPy and SciPy on the runs' own CSVs."""

import csv
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import scipy.stats

import fastfocus
from fastfocus import report
from fastfocus.commands import write_report
from fastfocus.config.presets import choices_of
from fastfocus.reporting import grid_tables, overview, published
from fastfocus.reporting.grid import Grid
from fastfocus.reporting.results import Results
from fastfocus.runs.folder import DataRecord
from fastfocus.runs.lane import Lane
from fastfocus.runs.pooling import Stored, pooled
from fastfocus.tasks.defaults import for_task
from fastfocus.tasks.registry import built_in, find_task
from tests.made_up import changed, made_up, seed_of

METHODS = ("a_b & 5%", "_<i>α</i>", "=third")  # noqa: RUF001
TASKS = ("antmaze-umaze", "antmaze-large-play", "hopper-random")


def read(path):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


def plain(name):
    return name.removeprefix("'")


def grid_of(runs, baseline=None):
    groups = pooled(map(Stored, runs))
    return Grid.of([x for each in groups for x in Results.by_offline_sweep(each)], baseline)


def names(runs):
    return {method.name: len(method.cells) for method in grid_of(runs).methods}


def seeds(*finals, pool="all"):
    return {
        lane: curve
        for seed, final in enumerate(finals)
        for lane, curve in seed_of(seed, 0.25, **{pool: final}).items()
    }


@pytest.fixture(scope="module")
def study(unbroken, tmp_path_factory):
    """Its last cell is missing, and one lane has turned NaN. It gives the runs' folder."""
    folder, random = tmp_path_factory.mktemp("study"), np.random.default_rng(0)
    for number, (method, task) in enumerate([(x, y) for x in METHODS for y in TASKS][:-1]):
        unit, lanes = 3000 if task == "hopper-random" else 1, {}
        for seed, (before, after) in enumerate(
            random.permutation([[0.1, 0.4], [0.9, 0.65], [0.5, 0.1], [0.3, 0.9]])
        ):
            lanes |= seed_of(seed, unit * before, all=unit * (after + random.integers(3) / 20))
        changes = {"label": method, "agent": {"polyak": 0.1 + METHODS.index(method) / 10}}
        run = made_up(folder / str(number), unbroken, lanes, find_task(task), **changes)
        if number == 1:
            failure = {"step": 30, "q": np.nan, "health": "nan"}
            run.table("training").append([Lane(3, 40, "all", "road").columns | failure])
    (folder / "slurm.out").write_text("A log, which runs/* also matches.")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(write_report, "_MOST_IN_FULL", 2)
        for _ in range(2):  # The second time, runs/* also matches the report.
            paths = sorted(map(str, folder.iterdir()))
            assert (
                report.main([*paths, "--out", str(folder / "report"), "--baseline", METHODS[1]])
                == 0
            )
    return folder


def results_in(study, phase="online", step="60"):
    """By method and task: each seed's result, as a share of full marks."""
    found = {}
    for number, key in enumerate([(x, y) for x in METHODS for y in TASKS][:-1]):
        rows = read(study / str(number) / "evaluations.csv")
        rows = [row for row in rows if (row["phase"], row["step"]) == (phase, step)]
        found[key] = np.array([float(x["success"] or float(x["score"]) / 100) for x in rows])
    found[METHODS[0], TASKS[1]][3] *= phase == "offline"
    return found


@pytest.mark.slow
def test_each_cell(study):
    after, before = results_in(study), results_in(study, "offline", "40")
    rows = read(study / "report" / "comparison.csv")
    assert list(rows[0])[:6] == ["method", "task", "seeds", "mean", "low", "high"]
    assert [(plain(row["method"]), row["task"]) for row in rows] == list(after)
    assert [row["failed"] for row in rows] == list("01000000")
    for row, key in zip(rows, after, strict=True):
        unit = 100 if row["metric"] == "score" else 1
        for own, columns in (
            (after, "mean low high"),
            (before, "pretrained pretrained_low pretrained_high"),
        ):
            interval = np.array(scipy.stats.ttest_1samp(own[key], 0).confidence_interval())
            if unit == 1:  # Four seeds could have missed a fifth that collapses.
                arrivals = scipy.stats.binomtest(round(80 * own[key].mean()), 80)
                interval[0] = min(interval[0], 0.8 * arrivals.proportion_ci(method="wilson").low)
            expected = own[key].mean(), *(interval.clip(0, 1) if unit == 1 else interval)
            assert [float(row[x]) / unit for x in columns.split()] == pytest.approx(expected)
        assert row["seeds"] == "4"


@pytest.mark.slow
def test_a_missing_cell_is_never_averaged_over(study):
    scores, rows = results_in(study), read(study / "report" / "aggregates.csv")
    covered = {(plain(row["method"]), int(row["tasks"])) for row in rows}
    assert covered == {(x, 2) for x in METHODS} | {(x, 3) for x in METHODS[:2]}
    for row in rows:
        own = np.array([scores[plain(row["method"]), x] for x in TASKS[: int(row["tasks"])]])
        expected = {
            "mean": own.mean(),
            "median": np.median(own.mean(1)),
            "IQM": scipy.stats.trim_mean(own, 0.25, axis=None),
            "optimality gap": np.maximum(1 - own, 0).mean(),
        }
        assert float(row["estimate"]) == pytest.approx(expected[row["statistic"]])
    *_, total, _, _ = (study / "report" / "comparison.tex").read_text().splitlines()
    for method in METHODS[:2]:
        assert f"{100 * sum(scores[method, task].mean() for task in TASKS):.1f}" in total
    assert total.endswith(r"&  \\")


@pytest.mark.slow
def test_against_the_baseline(study):
    scores = results_in(study)
    rows = read(study / "report" / "against-baseline.csv")
    assert len(rows) == 5 and {row["seeds"] for row in rows} == {"4 and 4, unpaired"}
    for row in rows:
        own, theirs = scores[plain(row["method"]), row["task"]], scores[METHODS[1], row["task"]]
        interval = scipy.stats.ttest_ind(own, theirs, equal_var=False).confidence_interval()
        unit = 100 if row["task"] == "hopper-random" else 1
        found = [float(row[f"difference{end}"]) / unit for end in ("", " low", " high")]
        assert found == pytest.approx([own.mean() - theirs.mean(), *interval])
    for row in read(study / "report" / "improvement.csv"):
        pairs = [
            (scores[plain(row["method"]), x], scores[METHODS[1], x])
            for x in TASKS[: int(row["tasks"])]
        ]
        wins = [scipy.stats.mannwhitneyu(*pair).statistic / 16 for pair in pairs]
        assert float(row["estimate"]) == pytest.approx(np.mean(wins))


@pytest.mark.slow
def test_the_page_of_many_sections(study):
    page = (study / "report" / "index.html").read_text()
    assert "<i>" not in page and "Over the 2 tasks that every method has, " in page
    assert "Failed lanes: 1." in page and "Left out" not in page
    assert (study / "report" / "profiles.pdf").exists()
    # Only the section with the failed lane has its figures.
    assert len(list(study.glob("report/*lanes-fine-tuning.png"))) == 1
    (failure,) = read(*study.glob("report/*failures.csv"))
    assert list(failure.values())[:4] == ["seed 3", "fine-tuning", "turned NaN", "30"]


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="LaTeX is not installed.")
def test_the_latex_compiles(study):
    tables = "\n\n".join(path.read_text() for path in study.glob("report/*.tex"))
    preamble = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    Path("paper.tex").write_text(preamble + tables + r"\end{document}")
    done = subprocess.run(
        ["pdflatex", "-halt-on-error", "paper.tex"], capture_output=True, input=b""
    )
    assert done.returncode == 0, done.stdout[-1000:]


def test_unlabelled_methods_are_named_by_what_differs(unbroken):
    def run(name, task="antmaze-umaze", pool="all", **changes):
        return made_up(Path(name), unbroken, seeds(0.5, pool=pool), find_task(task), **changes)

    runs = [run("a"), run("b", "antmaze-large-play"), run("c", agent={"kind": "iql"})]
    assert names(runs) == {"calql": 2, "iql": 1}
    # It differs from the others on no task that they share, and is still another method.
    runs.append(run("d", "antmaze-medium-play", agent={"polyak": 0.5}))
    assert names(runs) == {"calql, agent.polyak=0.02": 2, "iql": 1, "calql, agent.polyak=0.5": 1}
    assert names([runs[0], run("e", pool="low")]) == {"calql, pool all": 1, "calql, pool low": 1}
    alone = made_up(Path("i"), unbroken, {Lane(0): {40: 0.5}}, online={"steps": 0})
    assert list(names([alone, runs[0]])) == ["calql, pretraining only", "calql, road"]
    labelled = [
        run("f", label="x"),
        run("g", "antmaze-large-play", label="x", agent={"polyak": 0.5}),
    ]
    assert names([*labelled, run("h", label="y")]) == {"x": 2, "y": 1}


def test_what_a_preset_tunes_for_each_task_is_one_method(unbroken):
    runs = []
    for task in map(find_task, TASKS[:2]):
        run = made_up(Path(task.name), unbroken, seeds(0.5), task)
        runs.append(changed(run, config=for_task(choices_of("rebrac", {}), task).config()))
    assert runs[0].config.agent != runs[1].config.agent and names(runs) == {"rebrac": 2}


def test_other_data_makes_another_row_and_generated_data_is_not_comparable(unbroken):
    runs = [
        made_up(Path(x), unbroken, seeds(0.5, 0.7), **{"task.episode_steps": None}) for x in "ab"
    ]
    runs[1] = changed(runs[1], data=DataRecord("", "generated", 10, "f" * 64))
    grid = grid_of(runs)
    assert list(grid.tasks)[1] == "antmaze-umaze (data ffffffff)" and len(grid.methods) == 1
    iql = [row for row in published.beside_ours(grid).rows if row["method"] == "IQL"]
    assert [row["comparable"].startswith("no") for row in iql] == [False, True]
    assert (iql[0]["pretrained"], iql[0]["fine-tuned"]) == (0.77, 0.965) and "CORL" in iql[0][
        "source"
    ]
    assert all(built_in(x["task"]).name == x["task"] for x in published.figures())


def test_seeds_are_paired_only_from_the_same_weights(unbroken):
    finals = (0.1, 0.5, 0.9, 0.3)
    first = made_up(Path("a"), unbroken, seeds(*finals))
    later = seeds(*np.add(finals, 0.1), pool="low")
    fork = made_up(Path("b"), unbroken, later, online={"utd": 1})
    other = made_up(Path("c"), unbroken, later, agent={"polyak": 0.5})
    paired, unpaired = grid_tables.against_baseline(grid_of([first, fork, other])).rows
    assert (paired["seeds"], unpaired["seeds"]) == ("4, paired", "4 and 4, unpaired")
    assert paired["resolvable"] < 0.3 < 0.7 < unpaired["resolvable"]
    for run, footprint in ((first, 1.0), (fork, 2.0)):  # As if on two machines.
        values = {"seed": 0, "step": 40, "gap": footprint, "inconsistency": 0, "exposure": 1}
        run.table("audit").append([values | {"head": head} for head in range(4)])
    assert "unpaired" in grid_tables.against_baseline(grid_of([first, fork])).rows[0]["seeds"]


def test_an_unfinished_result_is_shown_and_not_compared(unbroken):
    done = made_up(Path("a"), unbroken, seeds(0.5, 0.6, 0.7), label="done")
    lanes = {lane: dict(list(curve.items())[:1]) for lane, curve in seeds(0, 0, 0).items()}
    going = changed(made_up(Path("b"), unbroken, lanes, label="going"), finished=False)
    grid = grid_of([going, done], "done")
    assert "unfinished, at 25" in grid_tables.comparison(grid).cells[0][1]
    assert [row["method"] for row in grid_tables.aggregated(grid).rows] == ["done"]
    assert not grid_tables.improvement(grid) and overview.answer(grid).startswith("'done': ")
    assert "25 steps of fine-tuning so far" in overview.answer(grid_of([going]))
    with pytest.raises(fastfocus.InputError, match="no method 'gone' for --baseline, only 'going'"):
        grid_of([going], "gone")


def test_a_failed_lane_scores_the_worst_return_of_any_method(unbroken):
    task = find_task("Pendulum-v1")
    failing = made_up(Path("a"), unbroken, seeds(-1, np.nan), task, label="a")
    grid = grid_of([failing, made_up(Path("b"), unbroken, seeds(-9, -3), task, label="b")])
    assert [row["mean"] for row in grid_tables.comparison(grid).tidy] == [-5, -6]
    assert not grid.scopes  # A return has no full marks.


def test_runs_that_have_only_just_begun(unbroken):
    """One is still pretraining two variants' checkpoints, and the other has logged nothing."""
    waiting = {Lane(seed, 40, pool, "road"): {} for seed in (0, 1) for pool in ("all", "low")}
    early = made_up(Path("a"), unbroken, {Lane(0): {20: 0.2}, Lane(1): {20: 0.4}} | waiting)
    runs = [changed(x, finished=False) for x in (early, made_up(Path("b"), unbroken, waiting))]
    written = fastfocus.write_report(runs)
    assert "20 updates so far give a success rate of 0.30" in written.answer
    assert "Left out: b (no evaluation yet)." in written.overview.notices
