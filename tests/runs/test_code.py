"""Results of two versions of a learner or a rule are never taken for one another."""

import functools
import json
import subprocess
import sys

import jax
import numpy as np
import pytest

import fastfocus
from fastfocus import code_hashes
from fastfocus.runs import code
from fastfocus.tasks.registry import find_task
from tests.support import contents, edited_package

SCRIPT = """
import numpy as np, optax
DECAY = optax.linear_schedule(1, 0, 100)
SHARES = np.array([0.25, 0.5])
def pick(index, scale=1):
    return SHARES[index] * scale * DECAY(1)
class Rule:
    def __init__(self, index):
        self.index = index
    def __call__(self, state):
        return state, pick(self.index)
def make(rule):
    return lambda state: rule(state)
update = make(Rule(0))
"""


def hash_of(script):
    names = {"__name__": "notebook"}
    exec(script, names)
    return code_hashes.of_functions(jax.jit(functools.partial(names["update"])))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("0.25", "0.3"),
        ("100", "200"),
        ("scale=1", "scale=2"),
        ("] * s", "] / s"),
        ("Rule(0)", "Rule(1)"),
        ("(self.index)", "(1)"),
    ],
)
def test_an_edit_to_anything_that_a_function_reads_changes_its_hash(old, new):
    assert (
        hash_of(SCRIPT)
        == hash_of(f"index = 7  # Nothing reads it.\n{SCRIPT}")
        != hash_of(SCRIPT.replace(old, new))
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file", "old", "new", "changed"),
    [
        ("agents/losses.py", "jnp.square(q -", "jnp.abs(q -", ["pretraining", "learner"]),
        ("agents/losses.py", '"""y = r +', '# A remark.\n    """In short, y = r +', []),
        ("agents/iql.py", "stored_q - networks", "stored_q + networks", []),
        ("replay/road.py", "gained - kappa", "gained + kappa", ["mixing rule road"]),
    ],
)
def test_an_edit_to_our_own_code_is_noticed_where_it_matters(file, old, new, changed):
    script = "import json, fastfocus.runs.code as c, fastfocus as f"
    script += "; from fastfocus.tasks.registry import find_task"
    script += "; print(json.dumps(c.current(f.load_config(), find_task('antmaze-umaze'))))"
    shown = subprocess.check_output(
        [sys.executable, "-c", script], env=edited_package(file, old, new)
    )
    assert (
        code.changed(
            code.current(fastfocus.load_config(), find_task("antmaze-umaze")), json.loads(shown)
        )
        == changed
    )


def register(share):
    fastfocus.register_mixing(
        "mine", lambda _: (None, share), lambda *_: (None, share), scored=False, uses_progress=False
    )


@pytest.mark.slow
def test_an_edited_rule_gets_a_run_of_its_own_unless_it_is_resumed(copied, capsys):
    def fork(**more):
        return fastfocus.finetune_run(copied.path, mixing="mine", seeds=1, **more)

    register(0.25)
    first = fork()
    register(0.25)
    assert fork().path == first.path and "nothing is redone" in capsys.readouterr().out

    register(0.5)
    before = contents(first.path)
    with pytest.raises(fastfocus.InputError, match=r"mixing rule mine has changed.*--resume"):
        fork(out=first.path)
    second = fork()
    assert f"--resume {first.path}" in capsys.readouterr().out and contents(first.path) == before
    assert (set(first.mixing["ratio"]), set(second.mixing["ratio"])) == ({0.25}, {0.5})
    report = fastfocus.write_report(copied.path)
    assert len(report.sections) == 2
    assert "mixing rule mine is of another version" in report.page.read_text()

    resumed = fastfocus.finetune_run(resume=first.path, online={"steps": 72})
    assert "mixing rule mine has changed" in capsys.readouterr().out
    np.testing.assert_array_equal(resumed.mixing["ratio"][-3:], [0.25, 0.5, 0.5])
    assert len(resumed.manifest.code["mixing rule mine"]) == 2
    assert "part of the way through" in fastfocus.write_report(resumed.path).page.read_text()


@pytest.mark.slow
def test_a_fork_by_another_version_of_the_learner_is_reported_apart(copied, monkeypatch):
    current = code.current
    monkeypatch.setattr(code, "current", lambda *given: current(*given) | {"learner": ["edited"]})
    fastfocus.finetune_run(copied.path, quiet=True)
    first, second = fastfocus.write_report(copied.path).sections
    assert "the code of the learner is of another version" in second.notices[0]
    assert not any("counts once" in notice for notice in first.notices)
