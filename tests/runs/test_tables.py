"""A run's tables after another program has saved them again."""

import csv
import io
import re
import shutil

import pytest

import fastfocus
from fastfocus.runs.tables import COLUMNS, Table
from tests.support import contents, tiny


def rewritten(change, **options):
    def save(text):
        out = io.StringIO()
        csv.writer(out, **options).writerows(
            change(n, row) for n, row in enumerate(csv.reader(io.StringIO(text)))
        )
        return out.getvalue()

    return save


SAVES = {
    "no final newline": lambda text: text.rstrip("\n"),
    "an empty last row": lambda text: text + "," * text.partition("\n")[0].count(",") + "\n\n",
    "Windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "old Mac": lambda text: text.replace("\n", "\r"),
    "quoted": rewritten(lambda _, row: row, quoting=csv.QUOTE_ALL),
    "columns moved": rewritten(lambda _, row: row[::-1]),
    "pandas": rewritten(lambda n, row: [n or "", *(re.sub("^40$", "40.0", x) for x in row)]),
}


def save_again(run, how):
    for name in COLUMNS:
        path = run.table(name).path
        path.write_bytes(how(path.read_text()).encode())


@pytest.fixture(scope="module")
def longer(unbroken, tmp_path_factory):
    return tiny(
        shutil.copytree(unbroken.path, tmp_path_factory.mktemp("longer") / "run"),
        online={"steps": 70},
    )


@pytest.mark.slow
@pytest.mark.parametrize("how", SAVES)
def test_it_reads_and_extends_as_before(unbroken, longer, copied, how):
    save_again(copied, SAVES[how])
    assert all(copied.rows(name) == unbroken.rows(name) for name in COLUMNS)
    run = tiny(copied.path, online={"steps": 70})
    assert all(run.rows(name) == longer.rows(name) for name in COLUMNS)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("how", "cause"),
    [
        (rewritten(lambda _, row: row, delimiter=";"), "line 1.*separated by ';'"),
        (rewritten(lambda _, row: row[2:]), "line 1.*no column 'phase'"),
        (lambda text: text[:-30], "line 11.*cells"),
        (lambda text: text.replace("online,1,", "online,one,"), "line 7.*'one'"),
    ],
)
def test_or_the_cause_is_named_and_nothing_changes(copied, how, cause):
    path = copied.table("evaluations").path
    path.write_text(how(path.read_text()))
    before = contents(copied.path)
    for command in (fastfocus.write_report, lambda run: tiny(run, online={"steps": 70})):
        with pytest.raises(fastfocus.InputError, match=cause):
            command(copied)
    assert contents(copied.path) == before


def test_a_line_that_a_crash_cut_anywhere_is_never_taken_for_certain(tmp_path):
    table, row = (
        Table(tmp_path, "mixing"),
        {"phase": "online", "seed": 0, "step": 4, "reward": -1.25e-05},
    )
    table.append([row])
    (whole,), first = table.read(), table.path.read_bytes()
    table.append([row])
    both = table.path.read_bytes()
    for size in range(len(first), len(both)):
        table.path.write_bytes(both[:size])
        assert table.read(certain=True) == [whole]
