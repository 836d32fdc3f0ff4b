"""--label names a method, and changes none of its results."""

import shutil

import pytest

import fastfocus
from fastfocus.runs.pooling import Stored, pooled
from tests.support import contents, tiny


@pytest.mark.slow
def test_a_finished_run_takes_a_label_keeps_it_and_gives_it_to_its_forks(copied, unbroken):
    before = contents(copied.path)
    fork = fastfocus.finetune_run(copied, pools="low", quiet=True)
    assert fastfocus.train_run(resume=copied, label="none", quiet=True).label == "none"
    assert tiny(copied.path).label == fork.label == "none"
    edited = [path.name for path, text in before.items() if path.read_bytes() != text]
    assert edited == ["manifest.json"]
    groups = pooled(Stored(fastfocus.Run(run)) for run in (copied, unbroken, fork))
    assert [len(group) for group in groups] == [2, 1]


def test_another_label_does_not_take_over_a_default_folder(unbroken):
    shutil.copytree(unbroken.path, place := "runs/antmaze-umaze-quick-00000000")
    assert str(tiny(None, label="a").path) == place
    assert str(tiny(None, label="b", dry_run=True).path) != place


def test_a_label_is_one_line():
    with pytest.raises(fastfocus.InputError, match="one line of printable text"):
        tiny("run", label="a\nb")
