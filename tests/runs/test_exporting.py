"""`report --export`."""

import shutil
from pathlib import Path

import pytest

import fastfocus
from fastfocus import report
from tests.support import DATA, contents


def tables(folder):
    return {path.name: path.read_bytes() for path in Path(folder).glob("*.csv")}


@pytest.mark.slow
def test_the_copy_gives_the_same_report_and_holds_no_path(copied):
    fork = fastfocus.finetune_run(copied, mixing="none", quiet=True)
    fastfocus.finetune_run(copied, mixing="uniform", out="elsewhere", quiet=True)
    given = [str(copied.path), str(fork.path), "elsewhere"]
    assert report.main([*given, "--out", "first", "--export", "shared"]) == 0
    assert {path.name for path in Path("shared").iterdir()} == {copied.name, "elsewhere"}
    files = [path for path in Path("shared").rglob("*") if path.is_file()]
    assert {path.suffix for path in files} == {".csv", ".json"}
    assert not any('"/' in path.read_text() for path in files)
    shutil.rmtree(copied.path)
    fastfocus.write_report([f"shared/{copied.name}", "shared/elsewhere"], "second")
    assert tables("second") == tables("first") != {}


@pytest.mark.parametrize(
    ("runs", "out", "message"),
    [(["a/run"], "b", "b/run exists"), (["a/run", "b/run"], "c", "Two of the runs are called run")],
)
def test_it_replaces_nothing(runs, out, message):
    for name in "ab":
        shutil.copytree(DATA / "format-4", name)
    before = contents(Path("b"))
    with pytest.raises(fastfocus.InputError, match=message):
        fastfocus.write_report(runs, "report", export=out)
    assert contents(Path("b")) == before and not Path("c").exists()
