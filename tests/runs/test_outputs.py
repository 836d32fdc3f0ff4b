"""`report`, `audit` and `evaluate` replace only their own earlier output."""

from pathlib import Path

import pytest

import fastfocus
from fastfocus.runs.outputs import LEDGER, Output
from tests.support import contents

COMMANDS = {
    "index.html": lambda run: fastfocus.write_report(run, out="out"),
    "summary.csv": lambda run: fastfocus.write_report(run, out="out"),
    "audit.csv": lambda run: fastfocus.audit_checkpoints(run, samples=600, out="out", quiet=True),
    "evaluations.csv": lambda run: fastfocus.evaluate_run(run, episodes=2, out="out", quiet=True),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", COMMANDS)
def test_a_users_file_is_never_replaced(unbroken, name):
    Path("out").mkdir()
    Path("out", name).write_text("mine")
    with pytest.raises(fastfocus.InputError, match=f"{name} was not written by"):
        COMMANDS[name](unbroken)
    assert contents(Path("out")) == {Path("out", name): b"mine"}


@pytest.mark.slow
def test_the_report_leaves_the_audits_table(unbroken):
    for _ in range(2):
        COMMANDS["audit.csv"](unbroken)
    before = contents(Path("out"))
    with pytest.raises(fastfocus.InputError, match=r"audit\.csv was not written by `report`"):
        COMMANDS["index.html"](unbroken)
    assert contents(Path("out")) == before


@pytest.mark.slow
def test_a_report_from_before_the_ledger_is_known_by_its_page(unbroken):
    COMMANDS["index.html"](unbroken)
    Path("out", LEDGER).unlink()
    Path("out", "summary.tex").write_text("As an earlier release wrote it.")
    COMMANDS["index.html"](unbroken)
    assert "tabular" in Path("out", "summary.tex").read_text()


def write(subject, **files):
    with Output("out", "audit").writing(subject) as scratch:
        for name, text in files.items():
            (scratch / name).write_text(text)
    return {path.name: path.read_text() for path in Path("out").glob("[!.]*")}


def test_earlier_files_stay_while_they_are_of_the_same_subject_or_are_edited():
    write("one", a="1", b="1", c="1")
    assert write("one", a="2") == {"a": "2", "b": "1", "c": "1"}
    Path("out", "c").write_text("edited")
    assert write("two", a="3") == {"a": "3", "c": "edited"}
    with pytest.raises(fastfocus.InputError, match="edited since"):
        write("two", a="4", c="4")


def test_nothing_is_replaced_until_all_is_written():
    write("one", a="1")
    before = contents(Path("out"))
    with pytest.raises(ZeroDivisionError), Output("out", "audit").writing("two") as scratch:
        (scratch / "a").write_text("2")
        raise ZeroDivisionError
    assert contents(Path("out")) == before
