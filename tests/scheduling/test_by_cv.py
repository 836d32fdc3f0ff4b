"""`finetune --by-cv`, from the choice of checkpoints to the report."""

import re
from pathlib import Path

import numpy as np
import pytest

import fastfocus
from fastfocus import finetune
from fastfocus.runs.lane import Lane
from fastfocus.runs.tables import COLUMNS, write_csv
from tests.support import SAMPLE, TINY, WSRL, assert_same_to_rounding, learners

pytestmark = pytest.mark.slow


def cvs(run):
    """By seed, then by step, worked out from the table alone."""
    table, found = run.audit, {}
    for seed, step in set(zip(table["seed"].tolist(), table["step"].tolist(), strict=True)):
        own = table["footprint"][(table["seed"] == seed) & (table["step"] == step)]
        found.setdefault(seed, {})[step] = own.std() / own.mean()
    return found


def with_outliers(run, *places, gap=1e6):
    """The first head's gap is changed at these pairs of a seed and a step."""
    rows = [
        row | {"gap": gap, "footprint": gap}
        if (row["seed"], row["step"]) in places and row["head"] == 0
        else row
        for row in run.rows("audit")
    ]
    write_csv(run.table("audit").path, COLUMNS["audit"], rows)


def chosen(fork):
    return {(x["seed"], x["by_cv"]): x["checkpoint"] for x in fork.rows("pools")}


def test_each_seed_starts_from_its_own_checkpoints_and_is_reported_by_them(copied, capsys):
    assert finetune.main([str(copied.path), "--by-cv", "lowest", "highest"]) == 0
    (fork,), recorded = copied.forks(), cvs(copied)
    assert chosen(fork) == {
        (seed, name): end(own, key=own.get)
        for seed, own in recorded.items()
        for name, end in (("highest", max), ("lowest", min))
    }
    for lane, learner in learners(fork, "online").items():
        if lane.checkpoint == 40:
            assert_same_to_rounding(
                learner, learners(copied, "online")[Lane(lane.seed, 40, "all", "road")]
            )
    rows = {x["variant"]: x for x in fastfocus.write_report(copied).tables["summary"].rows}
    assert list(rows) == ["from 40", "from highest CV", "from lowest CV"]
    highest = np.mean([max(own.values()) for own in recorded.values()])
    assert rows["from highest CV"]["audit CV"].value == pytest.approx(highest, rel=1e-5)
    assert re.search(rf"{highest:.3f} \[.*\] at the highest CV", capsys.readouterr().out)

    (alone,) = fastfocus.write_report(fork, out="alone").sections
    assert any("only the checkpoints that --by-cv chose" in x for x in alone.notices)
    assert Path("alone/curves.pdf").exists() and not Path("alone/heterogeneity.pdf").exists()

    longer = fastfocus.finetune_run(resume=fork, online={"steps": 70}, quiet=True)
    assert chosen(longer) == chosen(fork) and longer.evaluations["step"].max() == 70
    with pytest.raises(fastfocus.InputError, match="Give by_cv= one of: 'highest', 'lowest'"):
        fastfocus.load_policy(fork, 1)
    assert (
        fastfocus.load_policy(fork, 1, by_cv="lowest").lane.checkpoint == chosen(fork)[1, "lowest"]
    )
    scored = fastfocus.evaluate_run(fork, episodes=1, quiet=True).policies
    assert sorted(scored["by_cv"]) == ["highest", "highest", "lowest", "lowest"]


def test_seeds_can_differ_and_a_checkpoint_that_turned_nan_is_the_last_resort(copied):
    with_outliers(copied, (0, 20), (1, 40))
    fork = fastfocus.finetune_run(copied, by_cv="highest", out="a", quiet=True)
    assert chosen(fork) == {(0, "highest"): 20, (1, "highest"): 40}
    with_outliers(copied, (0, 20), (0, 40), (1, 40), gap=float("nan"))
    other = fastfocus.finetune_run(copied, by_cv="highest", out="b", quiet=True)
    assert chosen(other) == {(0, "highest"): 40, (1, "highest"): 20}
    _, apart = fastfocus.write_report([fork, other]).sections
    assert "is at another checkpoint than in a" in apart.notices[0]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"checkpoints": [20]}, "two or more checkpoints"),
        ({"focus": {"definition": "equations"}}, "whose definition is authors"),
        ({"by_cv": "median"}, "'median' is not one of highest, lowest"),
    ],
)
def test_a_choice_that_cannot_be_made_is_refused(copied, changes, message):
    with pytest.raises(fastfocus.InputError, match=message):
        fastfocus.finetune_run(copied, **{"by_cv": "highest"} | changes, quiet=True)
    assert not copied.forks()


def test_it_needs_a_recorded_audit(copied):
    given = {"by_cv": "highest", "dataset": SAMPLE, "env": "antmaze-umaze", "quiet": True}
    with pytest.raises(fastfocus.InputError, match="give --by-cv to `finetune`"):
        fastfocus.train_run(TINY, **given)
    with pytest.raises(fastfocus.InputError, match="from WSRL, which stores no audit"):
        fastfocus.finetune_run(WSRL, **given)
    copied.table("audit").drop(lambda row: (row["seed"], row["step"], row["head"]) == (1, 20, 3))
    with pytest.raises(fastfocus.InputError, match="Seed 1 has no audit at step 20"):
        fastfocus.finetune_run(copied, **given)
