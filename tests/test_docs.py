"""The docs' Python examples run, and their links lead somewhere."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import fastfocus
from fastfocus import train
from tests.examples import blocks, commands, file_name, save
from tests.support import SAMPLE, TINY

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
TUTORIALS = ("own-learner.md", "own-task.md")
EXAMPLES = {
    page.name: [block for block in code if not file_name(block)]
    for page in PAGES
    if (code := blocks(page, "python"))
}


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in EXAMPLES if name not in TUTORIALS])
def test_examples_run(name, unbroken, tmp_path):
    shutil.copytree(unbroken.path, tmp_path / "runs" / "mine")
    shutil.copy(SAMPLE, "my-data.hdf5")
    Path("my.toml").write_text("dataset = 'my-data.hdf5'\n" + TINY.read_text())
    names = {}
    exec("\n".join(EXAMPLES[name]), names)
    assert "fastfocus" in names


@pytest.mark.slow
def test_the_learners_tutorial(td3bc, capsys):
    """Its commands, at a tiny size."""
    (_, asking), *others = commands("own-learner.md")
    with pytest.raises(SystemExit):
        train.main(asking)
    assert "The weight of Q against" in capsys.readouterr().out
    for module, arguments in others:
        small = ["--config", str(TINY), "--dataset", str(SAMPLE)] * (module is train)
        assert module.main([*arguments, *small]) == 0
    assert "\nTD3+BC,antmaze-umaze," in Path("comparison/against-baseline.csv").read_text()
    assert len(save("own-learner.md").read_text().splitlines()) <= 80
    (fork,) = fastfocus.Run("runs/alphas").forks()
    assert set(fork.mixing["offline_sweep"]) == {"agent.alpha=0.1", "agent.alpha=2.5"}
    assert np.isfinite(fork.mixing["reward"][fork.mixing["mixing"] == "road"]).all()


@pytest.mark.slow
def test_the_tasks_tutorial(point_mass):
    """SAC learns it, at the size that the page gives."""
    for module, arguments in commands("own-task.md"):
        small = ["--config", str(TINY)] * ("--dataset" in arguments)
        assert module.main([*arguments, *small]) == 0
    table = fastfocus.Run("runs/point").evaluations
    assert table["success"][table["step"] == 0].max() < 0.2
    assert table["success"][table["step"] == 20_000].min() > 0.9
    exec("\n".join(EXAMPLES["own-task.md"]), names := {})
    assert names["run"].manifest.data.transitions == 5000


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for target, anchor in re.findall(r"\]\((?!http)([^#)]*)#?(.*?)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists()
        if anchor:
            assert anchor in [
                re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-")
                for title in re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            ]
